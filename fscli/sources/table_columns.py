"""Finding a label table's header, and its path, label and split columns."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list
from fscli.sources.csv_records import CsvTable, Record, list_header_candidates
from fscli.sources.listing import read_text
from fscli.sources.source_directory import ReadOptions

# Each in order of preference.
PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename"),
    *("image", "img", "photo", "imageid", "id"),
)
LABEL_HEADINGS = (
    *("label", "class", "classname", "labelname", "labels", "category", "species", "breed"),
    *("choice", "target", "diagnosis"),
)
SPLIT_HEADINGS = ("split", "set", "subset", "partition")


def find_table(path: Path, options: ReadOptions) -> CsvTable:
    """The delimiter is the one that gives a header, so no title or odd value can mislead it."""
    all_candidates = list_header_candidates(path, read_text(path))
    candidates = [t for t in all_candidates if find_columns(t, PATH_HEADINGS, options.path_column)]
    for table in candidates:
        if find_columns(table, LABEL_HEADINGS, options.label_column):
            return table
    for table in [] if options.label_column else candidates:
        if _is_one_hot(table, options):
            return table
    nearest = (candidates or all_candidates)[:1]
    headings = "".join(
        f" Its headings are: {format_truncated_list(t.header, 12)}." for t in nearest
    )
    raise UsageError(
        f"{path} has no header that names a '{options.path_column or 'path'}' and a "
        f"'{options.label_column or 'label'}' column.{headings}\n"
        "Start it with the line path,label or path,label,split. In `fscli prepare-data`, the "
        "settings path_column and label_column name other columns."
    )


def find_columns(table: CsvTable, headings: Sequence[str], setting: str | None = None) -> list[int]:
    """The indices of the columns that `setting` names, else of those with one of the `headings`."""
    keys = list(map(_normalize_heading, table.header))
    accepted = [_normalize_heading(setting)] if setting else headings
    return [index for heading in accepted for index, key in enumerate(keys) if key == heading]


def choose_column(
    table: CsvTable, headings: Sequence[str], setting: str | None = None
) -> int | None:
    """The preferred one of `find_columns`, whose heading must be unique."""
    columns = find_columns(table, headings, setting)
    if columns and len(find_columns(table, (), table.header[columns[0]])) > 1:
        raise UsageError(
            f"{table.path} has two columns named '{table.header[columns[0]]}'. Keep one."
        )
    return columns[0] if columns else None


def read_labels(table: CsvTable, records: list[Record], options: ReadOptions) -> list[str | None]:
    """The label of each record. None marks a row that a one-hot table declares unlabeled."""
    column = choose_column(table, LABEL_HEADINGS, options.label_column)
    if column is None:
        columns = _list_one_hot_columns(table, records, options)
        return [_read_one_hot_label(table, record, columns) for record in records]
    # Two columns that group the rows alike, such as a number and a name, are not ambiguous.
    for other in find_columns(table, LABEL_HEADINGS, options.label_column)[1:]:
        pairs = {(record.cells[column], record.cells[other]) for record in records}
        labels, other_labels = ({pair[side] for pair in pairs} for side in (0, 1))
        if any(other_labels) and not len(pairs) == len(labels) == len(other_labels):
            raise UsageError(
                f"{table.path} has two label columns that group the images differently: "
                f"'{table.header[column]}' and '{table.header[other]}'. Rename the one that is not "
                "the class or, in `fscli prepare-data`, add --set label_column=NAME."
            )
    return [record.cells[column] for record in records]


def _is_one_hot(table: CsvTable, options: ReadOptions) -> bool:
    """Whether there is a column of 0 and 1 for each class, as in Roboflow's `_classes.csv`."""
    try:
        sample = list(itertools.islice(table.iterate_records(lambda _: False), 20))
    except UsageError:
        return False
    return len(_list_one_hot_columns(table, sample, options)) > 1


def _list_one_hot_columns(
    table: CsvTable, records: list[Record], options: ReadOptions
) -> list[int]:
    """The columns in which most values are 0 or 1."""
    path_column = find_columns(table, PATH_HEADINGS, options.path_column)[0]
    excluded = {path_column, *find_columns(table, (*SPLIT_HEADINGS, "id"))}
    return [
        column
        for column, heading in enumerate(table.header)
        if heading
        and column not in excluded
        and 2 * sum(_parse_bit(r.cells[column]) is not None for r in records) > len(records)
    ]


def _read_one_hot_label(table: CsvTable, record: Record, columns: list[int]) -> str | None:
    bits = [_parse_bit(record.cells[column]) for column in columns]
    if None in bits or bits.count(True) != 1:
        values = format_truncated_list([f"'{record.cells[column]}'" for column in columns], 12)
        raise UsageError(
            f"Line {record.line_number} of {table.path} has {values} in the class columns. "
            "Expected a 1 in exactly one of them, and 0 in the others."
        )
    label = table.header[columns[bits.index(True)]]
    return None if label == "Unlabeled" else label


def _parse_bit(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell))
    except ValueError:
        return None


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower()) or heading
