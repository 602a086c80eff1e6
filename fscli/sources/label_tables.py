"""CSV files of path, label and optional split, which is also the form of miniImageNet's lists."""

import unicodedata
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.sources.csv_records import CsvTable, Record
from fscli.sources.directory_scan import is_image, normalize_name, warn_ignored
from fscli.sources.listing import Listing, find_split_files, parse_split_name
from fscli.sources.path_resolution import ListedImage, PathResolver, resolve_listed_images
from fscli.sources.source_directory import ReadOptions, SourceDirectory
from fscli.sources.table_columns import (
    PATH_HEADINGS,
    SPLIT_HEADINGS,
    choose_column,
    find_table,
    read_labels,
)

TABLE_SUFFIXES = (".csv", ".tsv")
_DITTO_MARKS = {'"', '""', "''", "“", "”", "„", "″", "〃"}


def is_label_table(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_SUFFIXES, ".txt") and not path.is_dir()


def read_label_table(path: Path) -> list[tuple[Path, str]]:
    """The image path and label of each row, whatever its split."""
    return [(Path(image.path), image.label) for image in read_table_images(path, ReadOptions())]


def read_table_layout(directory: SourceDirectory) -> Listing | None:
    files: dict[Path, str | None] = {**find_split_files(directory.files, *TABLE_SUFFIXES)}
    if is_label_table(directory.path):
        files = {directory.path: files.get(directory.path)}
    elif not files:
        files = dict.fromkeys(_find_table_of_any_name(directory))
    elif sorted(map(str, files.values())) == ["base", "novel"]:
        # Kaggle's test.csv has no labels, and then its train.csv is no split of the classes.
        labeled = [file for file in files if has_header(file, directory.options)]
        if [files[file] for file in labeled] == ["base"]:
            warn_ignored("tables without labels", [file for file in files if file not in labeled])
            files = dict.fromkeys(labeled)
    tables = (read_table_images(file, directory.options, split) for file, split in files.items())
    return Listing("csv", [image for images in tables for image in images]) if files else None


def has_header(path: Path, options: ReadOptions) -> bool:
    try:
        return bool(find_table(path, options))
    except UsageError:
        return False


def read_table_images(
    path: Path, options: ReadOptions, default_split: str | None = None
) -> list[SourceImage]:
    table, resolver = find_table(path, options), PathResolver(path)
    records = list(table.iterate_records(lambda c: is_image(c) or bool(c and resolver.resolve(c))))
    path_column = choose_column(table, PATH_HEADINGS, options.path_column) or 0
    split_column = choose_column(table, SPLIT_HEADINGS)
    labels = read_labels(table, records, options)
    pairs = list(zip(records, labels, strict=True))
    warn_ignored("unlabeled rows", [r.cells[path_column] for r, label in pairs if label is None])
    rows: dict[int, ListedImage] = {}
    for record, label in pairs:
        if label is not None:
            rows[record.line_number] = (
                _check_value(table, record, "path", record.cells[path_column]),
                _check_value(table, record, "label", label),
                default_split if split_column is None else _read_split(table, record, split_column),
            )
    _check_label_spellings(path, {line_number: row[1] for line_number, row in rows.items()})
    images = resolve_listed_images(path, list(rows.values()), options.extractor)
    first_lines: dict[str, int] = {}
    for (line_number, row), image in zip(rows.items(), images, strict=True):
        if first_lines.setdefault(image.path, line_number) != line_number:
            raise UsageError(
                f"Line {line_number} of {path} repeats '{row[0]}' from line "
                f"{first_lines[image.path]}. Keep one."
            )
    return images


def _find_table_of_any_name(directory: SourceDirectory) -> list[Path]:
    files = [file for file in directory.files if file.suffix.lower() in TABLE_SUFFIXES]
    files = [file for file in files if "submission" not in file.stem.lower()]
    tables = [file for file in files if has_header(file, directory.options)]
    subdirectories = list(directory.image_directories)
    if len(subdirectories) > 1 and not all(_is_flat_split(directory, s) for s in subdirectories):
        # Beside class directories, it may as well be the output of `fscli predict`.
        warn_ignored("tables beside the class directories; give one as SOURCE to use it", tables)
        return []
    if len(tables) > 1:
        names = format_truncated_list([file.name for file in tables])
        raise UsageError(f"{directory.path} has several tables: {names}. Give the one to read.")
    # If nothing else can be read, the error for a table without a header says what it lacks.
    return tables or (files if files and not directory.find_wrapped_directory() else [])


def _is_flat_split(parent: SourceDirectory, path: Path) -> bool:
    is_split = parse_split_name(path.name.removesuffix("_images"))
    return bool(is_split) and not parent.open(path).image_directories


def _check_value(table: CsvTable, record: Record, role: str, value: str) -> str:
    location = f"Line {record.line_number} of {table.path}"
    if not value:
        raise UsageError(f"{location} has no {role}. Fill it in, or delete the line.")
    if "\n" in value:
        raise UsageError(f"{location} starts a {role} of several lines. Look for a stray quote.")
    if value in _DITTO_MARKS:
        raise UsageError(f"{location} has the ditto mark {value} as its {role}. Write the value.")
    return value


def _check_label_spellings(path: Path, labels_by_line: dict[int, str]) -> None:
    """`Wren`, `wren` and `wren.` are one class mistyped or several, which only the user knows."""
    first_spellings: dict[str, tuple[str, int]] = {}
    for line_number, written in labels_by_line.items():
        label = normalize_name(written)
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        first, first_line = first_spellings.setdefault(key, (label, line_number))
        if first != label and len(key) > 1:  # The letters `a` and `A` are common as two classes.
            raise UsageError(
                f"Line {line_number} of {path} has the label '{label}', and line {first_line} has "
                f"'{first}'. Use one spelling, or names that differ in more than case and spacing."
            )


def _read_split(table: CsvTable, record: Record, column: int) -> str:
    value = _check_value(table, record, "split", record.cells[column])
    if split := parse_split_name(value):
        return split
    raise UsageError(
        f"Line {record.line_number} of {table.path} has the split '{value}'. "
        "Expected base, val or novel, or train, val or test."
    )
