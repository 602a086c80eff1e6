"""The sentences around a table: its episodes, its marks and what its intervals cover."""

from collections.abc import Iterable, Sequence

from fscli.reporting.published import get_departure
from fscli.reporting.replicates import group_by
from fscli.reporting.results import VARIABLE
from fscli.reporting.rows import Row
from fscli.reporting.sections import MIN_USUAL_CLASS_COUNT, Section
from fscli.runtime.progress import format_duration


def has_replicates(rows: Iterable[Row]) -> bool:
    return any(len(row.results) > len(row.groups) for row in rows)


def describe_episodes(section: Section) -> str:
    protocol = section.protocol
    text = f"{protocol.episodes:,} episodes of seed {protocol.episode_seed}"
    if protocol.queries != VARIABLE:
        text += f" with {protocol.queries} queries a class"
    if protocol.imbalance:
        text += f", imbalanced (Dirichlet {protocol.imbalance:g})"
    return f"{text}, from {section.class_count} classes"


def name_metric(section: Section) -> str:
    generalized = section.protocol.kind == "generalized"
    return "Harmonic mean of base and novel accuracy" if generalized else "Accuracy"


def list_class_count_notes(section: Section) -> list[str]:
    protocol, count = section.protocol, section.class_count
    if count >= MIN_USUAL_CLASS_COUNT or protocol.by_image or section.split_count > 1:
        return []
    return [
        f"Only {count} {protocol.split} classes: another class split can change the accuracy by "
        "far more than its interval."
    ]


def list_warning_notes(rows: Sequence[Row]) -> list[str]:
    warnings = dict.fromkeys(warning for row in rows for warning in row.warnings)
    notes = [f"{warning.text}: {warning.meaning}." for warning in warnings]
    methods = dict.fromkeys(row.labels["Method"] for row in rows)
    departures = group_by(filter(get_departure, methods), get_departure)
    return notes + [f"{', '.join(names)}: {text}." for text, names in departures.items()]


def list_interval_notes(rows: Sequence[Row]) -> list[str]:
    if has_replicates(rows):
        return ["Intervals cover the episodes and, where a row has several, the seeds."]
    return ["Each row has one seed, so the intervals cover the episodes only."]


def list_repeat_notes(rows: Sequence[Row]) -> list[str]:
    note = "superseded: an earlier run of the same seeds, which is not counted as another seed."
    return [note] if any(row.repeat_index for row in rows) else []


def list_training_notes(rows: Sequence[Row]) -> list[str]:
    trained = (r.model for row in rows for r in row.results if r.model and r.training)
    notes = []
    for hardware, models in group_by(trained, lambda model: model.hardware).items():
        durations = []
        for name, runs in group_by(models, lambda m: f"{m.method} {m.backbone}").items():
            seconds = [model.train_seconds for model in runs]
            extremes = dict.fromkeys(map(format_duration, (min(seconds), max(seconds))))
            durations.append(f"{name} {' to '.join(extremes)}")
        notes.append(f"Training time ({hardware}): {', '.join(durations)}.")
    return notes
