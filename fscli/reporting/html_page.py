"""The HTML page: one file, with its figures inside and no scripts."""

import base64
from collections.abc import Sequence

import jinja2

from fscli.reporting.figures.chart import Chart
from fscli.reporting.figures.selection import ReportFigures
from fscli.reporting.sections import Section
from fscli.reporting.tables.selection import build_section_tables, build_summary_tables


def format_html_report(
    sections: list[Section], kinds: Sequence[str], figures: ReportFigures
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fscli.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html").render(
        summary_tables=build_summary_tables(sections, kinds, "html"),
        sections={section: build_section_tables(section, kinds, "html") for section in sections},
        figures=figures,
        result_count=sum(len(row.results) for section in sections for row in section.rows),
        encode_svg=_encode_svg,
    )


def _encode_svg(chart: Chart) -> str:
    return base64.b64encode(chart.encode("svg")).decode()
