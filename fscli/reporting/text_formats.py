"""Tables as plain text, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterator

from fscli.reporting.tables.table import Cell, Table
from fscli.runtime.text_output import escape_control_characters, format_columns

LINE_WIDTH = 100
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # A row that began with one of these would be read as an argument of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "†": r"$^\dagger$",
        "–": "--",
    }
)
_LATEX_FIT_TO_LINE = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)


def format_plain_report(tables: list[Table]) -> str:
    return "\n".join(map(_format_plain_table, tables))


def format_markdown_report(tables: list[Table]) -> str:
    return "\n".join(map(_format_markdown_table, tables))


def format_latex_report(tables: list[Table]) -> str:
    comment = "% Needs \\usepackage{booktabs}. With graphicx, a wide table shrinks to fit.\n"
    return comment + "\n".join(map(_format_latex_table, tables))


def wrap_paragraphs(*paragraphs: str) -> str:
    escaped = map(escape_control_characters, paragraphs)
    return "".join(
        f"{textwrap.fill(text, LINE_WIDTH, break_on_hyphens=False)}\n" for text in escaped
    )


def _format_cells(table: Table, escape: Callable[[str], str], highlight: str) -> list[list[str]]:
    def format_cell(cell: Cell) -> str:
        text = (highlight if cell.style == "best" else "%s") % escape(cell.text)
        return f"{text} ({escape(cell.annotation)})" if cell.annotation else text

    return [[format_cell(cell) for cell in row] for row in table.rows]


def _format_plain_table(table: Table) -> str:
    rows = _format_cells(table, str, "%s *" if table.kind == "summary" else "%s")
    parts = [
        wrap_paragraphs(table.title, table.caption),
        format_columns([table.get_flat_header(), *rows]),
        wrap_paragraphs(*table.notes),
    ]
    return "\n".join(filter(None, parts))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", escape_control_characters(text))


def _format_markdown_table(table: Table) -> str:
    header = [_escape_markdown(name) for name in table.get_flat_header()]
    rule = ["---" if i < table.label_column_count else "--:" for i in range(len(header))]
    rows = [header, rule, *_format_cells(table, _escape_markdown, "**%s**")]
    parts = [
        f"**{_escape_markdown(table.title.strip())}**\n\n{_escape_markdown(table.caption)}\n",
        "".join(f"| {' | '.join(row)} |\n" for row in rows),
        "".join(f"- {_escape_markdown(note)}\n" for note in table.notes),
    ]
    return "\n".join(filter(None, parts))


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES)


def _format_latex_table(table: Table) -> str:
    # Tables float apart, so each names its subject.
    heading = [table.heading] if table.kind in ("verdict", "difference") else []
    caption = _escape_latex(" ".join([f"{table.subject}.", *heading, table.caption, *table.notes]))
    columns = ("l" * table.label_column_count).ljust(len(table.header), "c")
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *_format_latex_column_groups(table),
        " & ".join(map(_escape_latex, table.header)) + r" \\",
    ]
    for index, cells in enumerate(_format_cells(table, _escape_latex, r"\textbf{%s}")):
        if index == 0 or index in table.block_starts:
            lines.append(r"\midrule")
        lines.append(" & ".join(cells) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}}", _LATEX_FIT_TO_LINE, r"\usebox0", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _format_latex_column_groups(table: Table) -> Iterator[str]:
    if not table.column_groups:
        return
    cells, rules = [""] * table.label_column_count, []
    last_column = table.label_column_count
    for name, count in table.column_groups:
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(name)}}}")
        rules.append(rf"\cmidrule(lr){{{last_column + 1}-{last_column + count}}}")
        last_column += count
    yield " & ".join(cells) + r" \\"
    yield " ".join(rules)
