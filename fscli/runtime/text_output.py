"""Users' text in tables and spreadsheets, where it must stay text."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    # A file's name can hold bytes that are no text, and that stdout would refuse.
    return "".join(map(_format_csv_line, rows)).encode(errors="backslashreplace").decode()


def _format_csv_line(row: Sequence[object]) -> str:
    out = io.StringIO()
    csv.writer(out).writerow(
        f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_STARTS) else c for c in row
    )
    # The writer quotes a carriage return in a cell only if its own line ending has one.
    return out.getvalue().removesuffix("\r\n") + "\n"


def escape_control_characters(text: str) -> str:
    """Replace control characters by escape sequences, which a terminal does not interpret."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def format_columns(rows: Iterable[Sequence[str]]) -> str:
    """Aligned plain text, a line for each row."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        (_pad_cell(cell, width) for cell, width in zip(row, widths, strict=True)) for row in cells
    )
    return "".join("  ".join(row).rstrip() + "\n" for row in padded)


def _pad_cell(text: str, width: int) -> str:
    return text + " " * (width - _get_display_width(text))


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # Its tables would add to the start-up time of every command.

    return wcswidth(text)
