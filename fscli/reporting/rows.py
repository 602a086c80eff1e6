"""A row of a table: the results of one lineage, and the labels that distinguish it from others."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fscli.reporting.comparability import ComparabilityWarning, list_warnings
from fscli.reporting.lineage import EVALUATION_STAGE, IMPORTED, Attribute, list_attributes
from fscli.reporting.replicates import ReplicateGroup, group_by
from fscli.reporting.results import Result

AttributeName = tuple[tuple[str | None, ...], str]
"""An attribute's owner and name."""
Details = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Row:
    results: list[Result]
    repeat_index: int = 0
    """Above 0 for results that a later repeat of the same seeds supersedes."""
    revision: int | None = None
    """Of `eval-episodes`, if results of this lineage differ in it."""
    details: Details = ()
    """The attributes that distinguish it from other rows of its method, generator or classifier."""

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def has_verdict(self) -> bool:
        return all(result.summary["verdict"] for result in self.results)

    @functools.cached_property
    def groups(self) -> dict[int, ReplicateGroup]:
        """By the number of shots."""
        by_shots = group_by(self.results, lambda result: result.shots)
        return {shots: ReplicateGroup(by_shots[shots]) for shots in sorted(by_shots)}

    @functools.cached_property
    def attributes(self) -> list[Attribute]:
        return list_attributes(self.first)

    @functools.cached_property
    def warnings(self) -> tuple[ComparabilityWarning, ...]:
        return tuple(dict.fromkeys(w for result in self.results for w in list_warnings(result)))

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        first, extraction = self.first, self.first.provenance.extraction
        classifier, transform = first.procedure.values()
        file_name = extraction.name if extraction else None
        return {
            "Method": first.model.method if first.model else IMPORTED,
            "Backbone": first.model.backbone if first.model else "",
            "Features": "" if first.model else file_name or "",
            "Epochs": str(first.training.get("epochs", "")),
            "Generated": f"{first.generator} ×{first.generated_count}" if first.generator else "",
            "Classifier": classifier if transform == "none" else f"{classifier} ({transform})",
            "Settings": format_details(self.details),
            "Marks": ", ".join(warning.text for warning in self.warnings),
        }

    def select_details(self, names: set[AttributeName]) -> Details:
        return tuple((a.name, a.value) for a in self.attributes if (a.owner, a.name) in names)

    def get_sort_key(self) -> tuple[Any, ...]:
        first, labels = self.first, self.labels
        details = [
            (name, value, "") if isinstance(value, int | float) else (name, 0, str(value))
            for name, value in self.details
        ]
        model = [labels[name] for name in ("Method", "Backbone", "Features")]
        procedure = (labels["Classifier"], first.generator or "", first.generated_count)
        return self.warnings, model, first.training.get("epochs", 0), procedure, details


def format_value(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_details(details: Details) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in details)


def find_varying_attributes(rows: Iterable[Row]) -> set[AttributeName]:
    distinct = {(a.owner, a.name, a.value) for row in rows for a in row.attributes}
    value_counts = Counter((owner, name) for owner, name, _ in distinct)
    return {name for name, count in value_counts.items() if count > 1}


def label_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows in display order, with `details` that make their labels distinct."""
    varying = find_varying_attributes(rows)
    detailed = (_add_details(row, varying) for row in rows)
    labeled = []
    for same in group_by(detailed, lambda row: tuple(row.labels.values())).values():
        if len(same) > 1:  # Some have an attribute that the others lack, such as a code version.
            names = [
                {(a.owner, a.name) for a in row.attributes if not a.is_neutral} for row in same
            ]
            distinguishing = varying | (set.union(*names) - set.intersection(*names))
            same = [_add_details(row, distinguishing) for row in same]
        labeled += same
    return sorted(labeled, key=Row.get_sort_key)


def _add_details(row: Row, names: set[AttributeName]) -> Row:
    extra = ((f"{EVALUATION_STAGE}.revision", row.revision), ("superseded", row.repeat_index))
    return replace(row, details=(*row.select_details(names), *(d for d in extra if d[1])))
