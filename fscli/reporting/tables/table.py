"""A table, and the columns that label its rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Labels = Mapping[str, str]
_PHRASES = {"Epochs": "{} epochs", "Classifier": "classifier {}", "Generated": "{} generated"}


class Cell(NamedTuple):
    text: str
    style: str = ""
    """`best`, `faint`, an outcome, or the name of a label column."""
    annotation: str = ""


EMPTY_CELL = Cell("–", "faint")


@dataclass(frozen=True)
class Table:
    kind: str
    subject: str
    """The data and the protocol."""
    heading: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    label_column_count: int
    notes: list[str]
    column_groups: Sequence[tuple[str, int]] = ()
    """Headings above the columns of numbers, each with its column count."""
    block_starts: Sequence[int] = ()
    """The indices of the rows that have a rule above them."""

    @property
    def title(self) -> str:
        return self.subject if self.kind == "accuracy" else self.heading

    def get_flat_header(self) -> list[str]:
        """For a format with one header line."""
        prefixes = [
            f"{name}: " if "," in name else f"{name} "
            for name, count in self.column_groups
            for _ in range(count)
        ]
        prefixes[:0] = [""] * (len(self.header) - len(prefixes))
        return [prefix + name for prefix, name in zip(prefixes, self.header, strict=True)]


class LabelColumns:
    """The columns in which rows differ, and a sentence for what they all share."""

    def __init__(self, rows: Sequence[Labels], *required: str) -> None:
        values = {name: {labels[name] for labels in rows} for name in rows[0]}
        filled = [name for name in values if any(values[name])]
        required += ("Method", "Marks")
        self.names = [name for name in filled if name in required or len(values[name]) > 1]
        shared = format_labels(rows[0], (name for name in filled if name not in self.names))
        self.shared = f" All rows: {shared}." if shared else ""

    def get_cells(self, labels: Labels) -> list[Cell]:
        return [Cell(labels[name], name.lower()) for name in self.names]

    def format_name(self, labels: Labels, *omitted: str) -> str:
        return format_labels(labels, (name for name in self.names if name not in omitted))


def format_labels(labels: Labels, names: Iterable[str]) -> str:
    phrases = _PHRASES | ({"Epochs": "{} epoch"} if labels["Epochs"] == "1" else {})
    return ", ".join(phrases.get(name, "{}").format(labels[name]) for name in names if labels[name])
