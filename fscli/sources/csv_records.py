"""Splitting a CSV file into a header and records, as spreadsheets and people save it."""

import csv
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fscli.errors import UsageError
from fscli.runtime.text_output import FORMULA_STARTS

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 50


@dataclass(frozen=True)
class Record:
    line_number: int
    """Of its first line."""
    cells: list[str]
    """As many as the header has."""


@dataclass(frozen=True)
class CsvTable:
    path: Path
    lines: Sequence[str]
    header: list[str]
    header_line_number: int
    delimiter: str

    def iterate_records(self, is_image_reference: Callable[[str], bool]) -> Iterator[Record]:
        """The records below the header, without blank rows and repeated headers."""
        start = self.header_line_number
        reader = csv.reader(
            (f"{line}\n" for line in self.lines[start:]),
            delimiter=self.delimiter,
            skipinitialspace=True,
        )
        try:
            for raw_cells in reader:
                end = self.header_line_number + reader.line_num
                if end - start > 1:
                    self._check_multiline_record(start, end, is_image_reference)
                cells, column_count = list(map(_normalize_cell, raw_cells)), len(self.header)
                if any(cells[column_count:]):
                    raise UsageError(
                        f"Line {start + 1} of {self.path} has more cells than the header's "
                        f"{column_count}. Quote values that contain the delimiter."
                    )
                cells = (cells + [""] * column_count)[:column_count]
                if any(cells) and cells != self.header:
                    yield Record(start + 1, cells)
                start = end
        except csv.Error as error:
            raise UsageError(
                f"Line {start + 1} of {self.path} is not CSV: {error}. Look for a stray quote."
            ) from None

    def _check_multiline_record(
        self, start: int, end: int, is_image_reference: Callable[[str], bool]
    ) -> None:
        """A quoted cell may span lines, but an unclosed quote or ditto mark would merge rows."""
        rows = (line.replace('"', "").split(self.delimiter) for line in self.lines[start:end])
        image_rows = (
            cells
            for cells in rows
            if len(cells) > 1 and any(is_image_reference(_normalize_cell(c)) for c in cells)
        )
        if len(list(itertools.islice(image_rows, 2))) > 1:
            raise UsageError(
                f'Line {start + 1} of {self.path} has a stray quote or ditto mark ("), which joins '
                f"the rows up to line {end} into one cell. Delete it, or close the quote."
            )


def list_header_candidates(path: Path, text: str) -> list[CsvTable]:
    """The table that each of the first lines would head, with each delimiter that it contains."""
    lines = text.removesuffix("\n").split("\n")
    candidates = []
    for (number, line), delimiter in itertools.product(
        enumerate(lines[:MAX_HEADER_LINE], 1), DELIMITERS
    ):
        if delimiter in line:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            header = list(map(_normalize_cell, cells))
            candidates.append(CsvTable(path, lines, header, number, delimiter))
    return candidates


def _normalize_cell(cell: str) -> str:
    """Without surrounding whitespace, and without the apostrophe that `format_csv` adds."""
    text = cell.replace("\xa0", " ").strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text
