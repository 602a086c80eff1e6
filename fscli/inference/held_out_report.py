"""How a predictor does on labeled images that it has not seen. All figures are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fscli.errors import UsageError, format_truncated_list
from fscli.inference.input_files import ClassImages
from fscli.inference.predictions import UNKNOWN, Answer, Confusion, count_confusions
from fscli.inference.predictor import Predictor
from fscli.sources.directory_scan import warn_ignored

CALIBRATION_BIN_COUNT = 5

Outcome = tuple[str, Answer]
"""The true class of an image, and the answer for it."""


@dataclass(frozen=True)
class Subset:
    """The images of one class, or of one range of confidence."""

    name: str
    photos: int
    accuracy: float
    confidence: float


@dataclass(frozen=True)
class HeldOutReport:
    model: str
    photos: int
    accuracy: float
    balanced_accuracy: float
    """The mean over the classes."""
    confidence: float
    calibration_error: float
    """The mean distance between accuracy and confidence over the `calibration` bins."""
    coverage: float | None
    """With `coverage`: how often the prediction set holds the true class."""
    set_size: float | None
    classes: list[Subset]
    confusions: list[Confusion]
    calibration: list[Subset]
    """Of the best class, for images of known classes."""


def evaluate_predictor(predictor: Predictor, classes: ClassImages) -> HeldOutReport:
    """With `unknown`, that is the right answer for a class that the predictor lacks."""
    outcomes = _label_images(predictor, classes)
    known = [(truth, answer) for truth, answer in outcomes if truth != UNKNOWN]
    known = known if predictor.settings.unknown else outcomes
    by_class: dict[str, list[tuple[bool, float]]] = {}
    for truth, answer in outcomes:
        by_class.setdefault(truth, []).append((answer.label == truth, answer.confidence))
    by_bin: dict[int, list[tuple[bool, float]]] = {}
    for truth, answer in known:
        index = min(int(answer.confidence * CALIBRATION_BIN_COUNT), CALIBRATION_BIN_COUNT - 1)
        by_bin.setdefault(index, []).append((answer.top[0].label == truth, answer.confidence))
    width = 100 // CALIBRATION_BIN_COUNT
    bins = [_summarize(f"{i * width} to {(i + 1) * width}", by_bin[i]) for i in sorted(by_bin)]
    subsets = [_summarize(name, rows) for name, rows in by_class.items()]
    total = _summarize("", [row for rows in by_class.values() for row in rows])
    sets = [(truth, a.prediction_set) for truth, a in known if a.prediction_set]
    return HeldOutReport(
        predictor.encoder.image_model.model.description.label,
        total.photos,
        total.accuracy,
        fmean(subset.accuracy for subset in subsets),
        total.confidence,
        sum(b.photos * abs(b.accuracy - b.confidence) for b in bins) / max(len(known), 1),
        100 * fmean(truth in members for truth, members in sets) if sets else None,
        fmean(len(members) for _, members in sets) if sets else None,
        subsets,
        count_confusions((truth, answer.label) for truth, answer in outcomes),
        bins,
    )


def _label_images(predictor: Predictor, classes: ClassImages) -> list[Outcome]:
    others = [name for name in classes if name not in predictor.class_names]
    if others and not predictor.settings.unknown:
        raise UsageError(
            f"--test-data has classes that the support lacks: {format_truncated_list(others)}. "
            "Rename them, or add --unknown to test that they are rejected."
        )
    truths = {
        str(path): UNKNOWN if name in others else name
        for name, paths in classes.items()
        for path in paths
    }
    seen = set(predictor.examples.digests if predictor.examples else ())
    outcomes, copies = [], []
    for images in predictor.encoder.iterate_chunks([Path(path) for path in truths], "Testing"):
        for digest, answer in zip(images.digests, predictor.compute_answers(images), strict=True):
            if digest in seen:
                copies.append(answer.path)
            else:
                outcomes.append((truths[answer.path], answer))
    warn_ignored("test images that are also in the support", copies)
    if not outcomes:
        raise UsageError("--test-data has no readable image that is not in the support.")
    return outcomes


def _summarize(name: str, rows: Sequence[tuple[bool, float]]) -> Subset:
    correct, confidences = zip(*rows, strict=True)
    return Subset(name, len(rows), 100 * fmean(correct), 100 * fmean(confidences))
