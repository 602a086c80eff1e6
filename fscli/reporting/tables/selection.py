"""Which tables a report holds, and in what order."""

from collections.abc import Callable, Sequence

from fscli.errors import UsageError, make_unknown_name_error
from fscli.reporting.sections import Section
from fscli.reporting.summaries import build_summaries
from fscli.reporting.tables import section_tables
from fscli.reporting.tables.summary_table import build_summary_table
from fscli.reporting.tables.table import Table

SECTION_TABLES: dict[str, Callable[[Section], Table | None]] = {
    "accuracy": section_tables.build_accuracy_table,
    "verdict": section_tables.build_verdict_table,
    "difference": section_tables.build_difference_table,
}
KINDS = ("summary", *SECTION_TABLES)
DEFAULT_KINDS = {
    "table": ("accuracy", "verdict"),
    "md": ("accuracy", "verdict", "difference"),
    "latex": ("summary", "verdict"),
    "html": KINDS,
}


def check_kinds(kinds: Sequence[str], format: str) -> None:
    if kinds and format not in DEFAULT_KINDS:
        raise UsageError(f"--tables needs the format {', '.join(DEFAULT_KINDS)}; got {format}.")
    for kind in kinds:
        if kind not in KINDS:
            raise make_unknown_name_error("table", kind, KINDS)


def build_summary_tables(
    sections: Sequence[Section], kinds: Sequence[str], format: str
) -> list[Table]:
    """Without `kinds`, every format has those that put several data sets side by side."""
    is_requested = "summary" in (kinds or DEFAULT_KINDS[format])
    return [
        build_summary_table(summary)
        for summary in build_summaries(sections)
        if is_requested or (not kinds and len({s.data_label for s in summary.sections}) > 1)
    ]


def build_section_tables(section: Section, kinds: Sequence[str], format: str) -> list[Table]:
    selected = kinds or DEFAULT_KINDS[format]
    tables = (build(section) for kind, build in SECTION_TABLES.items() if kind in selected)
    return [table for table in tables if table]


def build_tables(sections: Sequence[Section], kinds: Sequence[str], format: str) -> list[Table]:
    by_section = (build_section_tables(section, kinds, format) for section in sections)
    summaries = build_summary_tables(sections, kinds, format)
    return [*summaries, *(table for tables in by_section for table in tables)]
