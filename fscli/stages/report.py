"""`report`: results to tables, figures and a page."""

from collections.abc import Sequence
from pathlib import Path

from fscli.errors import make_unknown_name_error
from fscli.reporting import records, text_formats
from fscli.reporting.results import Paths, open_results
from fscli.reporting.sections import Section, build_sections
from fscli.reporting.tables.selection import build_tables, check_kinds
from fscli.runtime.progress import log
from fscli.settings import parse_list
from fscli.store.artifacts import PathLike
from fscli.store.output_files import (
    prepare_output_directory,
    prepare_output_file,
    write_output_file,
)
from fscli.store.workspace import Workspace

TABLE_FORMATTERS = {
    "table": text_formats.format_plain_report,
    "md": text_formats.format_markdown_report,
    "latex": text_formats.format_latex_report,
}
RECORD_FORMATTERS = {"json": records.format_json_report, "csv": records.format_csv_report}
FORMATS = (*TABLE_FORMATTERS, *RECORD_FORMATTERS, "html")
FORMATS_BY_SUFFIX = {f".{name}": name for name in FORMATS}
FORMATS_BY_SUFFIX |= {".markdown": "md", ".tex": "latex", ".htm": "html"}


def report(
    results: Paths | None = None,
    *,
    format: str | None = None,
    output: PathLike | None = None,
    figures: PathLike | None = None,
    tables: str | Sequence[str] | None = None,
    workdir: PathLike | None = None,
) -> str:
    """Return a report on `results`, by default the workspace's, and write it to any `output`."""
    if format is None:
        format = FORMATS_BY_SUFFIX.get(Path(output or "").suffix.lower(), "table")
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    check_kinds(kinds := parse_list(tables or ()), format)
    origin = "The list of paths"
    if results is None:
        workspace = Workspace(workdir)
        results, origin = workspace.artifacts("result"), f"The workspace {workspace.root}"
    sections = build_sections(open_results(results, origin))
    file = None if output is None else prepare_output_file(output)
    directory = None if figures is None else prepare_output_directory(figures, "--figures")
    text = _render_report(sections, format, kinds, directory)
    if file:
        write_output_file(file, text.encode(errors="backslashreplace"))
        log.info(f"Wrote {file}")
    return text


def _render_report(
    sections: list[Section], format: str, kinds: list[str], figure_directory: Path | None
) -> str:
    if format == "html" or figure_directory:
        # These import matplotlib, which the text formats do without.
        from fscli.reporting.figures.files import save_figures
        from fscli.reporting.figures.selection import select_figures
        from fscli.reporting.html_page import format_html_report

        figures = select_figures(sections)
        if figure_directory:
            save_figures(figures, figure_directory)
        if format == "html":
            return format_html_report(sections, kinds, figures)
    if format in RECORD_FORMATTERS:
        return RECORD_FORMATTERS[format](sections)
    return TABLE_FORMATTERS[format](build_tables(sections, kinds, format))
