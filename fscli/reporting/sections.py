"""Results sorted into sections, one for each protocol and set of images, and into their rows."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from fscli.errors import format_truncated_list
from fscli.reporting.lineage import get_lineage_key, get_source_key, separate_revisions
from fscli.reporting.replicates import group_by, separate_repeats
from fscli.reporting.results import VARIABLE, Protocol, Result
from fscli.reporting.rows import Row, label_rows
from fscli.store.artifacts import compute_fingerprint

MIN_USUAL_CLASS_COUNT = 20
"""The scored classes of the smallest common benchmarks, CIFAR-FS and miniImageNet."""


@dataclass(frozen=True, eq=False)
class Section:
    protocol: Protocol
    data_label: str
    split_count: int
    rows: list[Row]

    @property
    def title(self) -> str:
        return f"{self.data_label}, {format_protocol(self.protocol)}"

    @functools.cached_property
    def shots(self) -> list[int]:
        return sorted({shots for row in self.rows for shots in row.groups})

    @functools.cached_property
    def class_count(self) -> int:
        """Of the scored split, or of the smallest if there are several."""
        splits = {result.summary["images_id"]: result for result in self.rows[0].results}
        return min(result.class_count for result in splits.values())

    def get_best_row(self, shots: int) -> Row:
        rows = (row for row in self.rows if shots in row.groups)
        return max(rows, key=lambda row: (not row.repeat_index, row.groups[shots].accuracy))


def format_protocol(protocol: Protocol) -> str:
    ways = "variable-way" if protocol.ways == VARIABLE else f"{protocol.ways}-way"
    kind = "" if protocol.kind == "standard" else f" {protocol.kind}"
    return f"{ways}{kind}, {protocol.split} {'images' if protocol.by_image else 'classes'}"


def format_shots(shots: int) -> str:
    return "variable-shot" if shots == VARIABLE else f"{shots}-shot"


def format_data_name(results: Sequence[Result]) -> str:
    """Imported features without a data artifact have only the names of their files."""
    records = [r.data for r in results if r.data.digest] or [r.data for r in results]
    names = {data.name + (" (cropped)" if data.cropped else "") for data in records}
    return format_truncated_list(sorted(names), 2)


def build_rows(results: Sequence[Result], merge_imported: bool = False) -> list[Row]:
    """A row for each lineage, protocol and source of images, without details."""

    def get_row_key(result: Result) -> Hashable:
        return result.protocol, get_source_key(result), get_lineage_key(result, merge_imported)

    return [
        Row(repeat, index, revision)
        for lineage in group_by(results, get_row_key).values()
        for revision, same_revision in separate_revisions(lineage).items()
        for index, repeat in enumerate(separate_repeats(same_revision))
    ]


def build_sections(results: Sequence[Result]) -> list[Section]:
    """Means over different sets of class splits do not compare, so each set has its section."""
    rows_by_key: dict[tuple[Protocol, tuple[str, ...]], list[Row]] = defaultdict(list)
    for row in build_rows(results):
        by_images = group_by(row.groups.values(), lambda group: _list_images(group.results))
        for images, groups in by_images.items():
            members = [result for group in groups for result in group.results]
            rows_by_key[row.first.protocol, images].append(replace(row, results=members))
    names = {key: _format_name(rows, len(key[1])) for key, rows in rows_by_key.items()}
    version_counts = Counter(name for name, _ in {(names[key], key[1]) for key in names})
    sections = []
    for (protocol, images), rows in rows_by_key.items():
        label = names[protocol, images]
        if version_counts[label] > 1:
            digest = images[0] if len(images) == 1 else compute_fingerprint(images)
            label += f" [images {digest[:6]}]"
        sections.append(Section(protocol, label, len(images), label_rows(rows)))
    return sorted(sections, key=_get_sort_key)


def _list_images(results: Sequence[Result]) -> tuple[str, ...]:
    return tuple(sorted({result.summary["images_id"] for result in results}))


def _format_name(rows: list[Row], split_count: int) -> str:
    name = format_data_name([row.first for row in rows])
    return f"{name} ({split_count} class splits)" if split_count > 1 else name


def _get_sort_key(section: Section) -> tuple[str, bool, bool, Protocol]:
    protocol = section.protocol
    return section.data_label, protocol.split != "novel", protocol.kind != "standard", protocol
