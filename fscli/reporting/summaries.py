"""Sections of one protocol side by side: a row for each procedure, across the data sets."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fscli.reporting.replicates import ReplicateGroup, group_by
from fscli.reporting.rows import AttributeName, Row, find_varying_attributes, format_details
from fscli.reporting.sections import MIN_USUAL_CLASS_COUNT, Section

BLOCK_COLUMNS = ("Extra data", "Marks")
"""Rows are ranked only against those that agree in these columns."""


@dataclass(frozen=True, eq=False)
class SummaryRow:
    rows: dict[Section, Row]
    settings: str

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        """A value that differs between the data sets is listed for each."""
        by_section = [_get_labels(row) | {"Settings": self.settings} for row in self.rows.values()]
        return {name: _join_values(labels[name] for labels in by_section) for name in by_section[0]}

    @property
    def block(self) -> tuple[str, ...]:
        return tuple(self.labels[name] for name in BLOCK_COLUMNS)

    def get_group(self, section: Section, shots: int) -> ReplicateGroup | None:
        return self.rows[section].groups.get(shots) if section in self.rows else None


@dataclass(frozen=True)
class Summary:
    sections: list[Section]
    rows: list[SummaryRow]

    @property
    def columns(self) -> list[tuple[Section, int]]:
        return [(section, shots) for section in self.sections for shots in section.shots]

    def format_heading(self, section: Section) -> str:
        protocol, details = section.protocol, []
        if section.class_count < MIN_USUAL_CLASS_COUNT:
            details.append(f"{section.class_count} classes")
        if sum(other.data_label == section.data_label for other in self.sections) > 1:
            details.append(f"{protocol.episodes:,} episodes of seed {protocol.episode_seed}")
        return ", ".join([section.data_label, *details])


def build_summaries(sections: Sequence[Section]) -> list[Summary]:
    """One for each protocol. The number and the seed of the episodes may differ by data set."""
    families = group_by(sections, lambda s: s.protocol._replace(episodes=0, episode_seed=0))
    return [Summary(family, _join_rows(family)) for family in families.values()]


def _join_rows(sections: list[Section]) -> list[SummaryRow]:
    varying: set[AttributeName] = set().union(*(find_varying_attributes(s.rows) for s in sections))

    def get_procedure(entry: tuple[Section, Row]) -> tuple[str, ...]:
        labels = _get_labels(entry[1])
        names = ("Method", "Backbone", "Generated", "Classifier", *BLOCK_COLUMNS)
        return *(labels[name] for name in names), format_details(entry[1].select_details(varying))

    entries = [(section, row) for section in sections for row in section.rows]
    by_procedure = group_by((e for e in entries if not e[1].repeat_index), get_procedure)
    joined = (row for key, same in by_procedure.items() for row in _split_ambiguous(same, key[-1]))
    return sorted(joined, key=lambda row: (row.block, next(iter(row.rows.values())).get_sort_key()))


def _split_ambiguous(entries: list[tuple[Section, Row]], settings: str) -> Iterator[SummaryRow]:
    """If a data set has several rows of the procedure, all their labels must agree to be joined."""
    if len(dict(entries)) == len(entries):
        yield SummaryRow(dict(entries), settings)
        return
    for same in group_by(entries, lambda entry: tuple(entry[1].labels.values())).values():
        yield SummaryRow(dict(same), same[0][1].labels["Settings"])


def _get_labels(row: Row) -> dict[str, str]:
    model = row.first.model

    def join_warnings(*subjects: str) -> str:
        return ", ".join(warning.text for warning in row.warnings if warning.subject in subjects)

    return {name: value for name, value in row.labels.items() if name != "Marks"} | {
        "Params": _format_parameter_count(model.parameters if model else None),
        "Views": str(row.first.view_count or "?"),
        "Extra data": join_warnings("extra data"),
        "Marks": join_warnings("classifier", "model"),
        "Seeds": _join_values(str(len(group.replicates)) for group in row.groups.values()),
    }


def _format_parameter_count(count: int | None) -> str:
    if count is None:
        return "?"
    return f"{count / 1e6:.1f}M" if count >= 999_500 else f"{count / 1e3:.3g}k"


def _join_values(values: Iterable[str]) -> str:
    listed = list(values)
    return listed[0] if len(set(listed)) == 1 else "/".join(listed)
