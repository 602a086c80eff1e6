"""The reasons why a result does not compare with the usual figures. Reports call them marks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fscli.reporting.results import Result

MIN_COPY_FRACTION = 0.01
"""Public benchmarks have a few copies across their splits, which published figures include."""


class ComparabilityWarning(NamedTuple):
    text: str
    meaning: str
    subject: Literal["extra data", "model", "classifier", "protocol"]


def list_warnings(result: Result) -> list[ComparabilityWarning]:
    warnings = [
        *_check_classifier(result),
        *_check_extra_data(result),
        *_check_seen_classes(result),
        *_check_protocol(result),
    ]
    return list(dict.fromkeys(warnings))


def list_other_training_data(result: Result) -> list[str]:
    """The names of the data sets, other than the scored one, in the lineage of the model."""
    used = (model.data for model in result.models if model.data)
    return list(dict.fromkeys(data.name for data in used if not data.is_same_data(result.data)))


def _check_classifier(result: Result) -> Iterator[ComparabilityWarning]:
    if result.summary["transductive"]:
        meaning = "uses an episode's queries together"
        yield ComparabilityWarning("transductive", meaning, "classifier")


def _check_extra_data(result: Result) -> Iterator[ComparabilityWarning]:
    reasons = {}
    if any(model.outside_weights for model in result.models):
        reasons["outside weights"] = "they may have seen the novel classes"
    if result.train_on == "base+val":
        reasons["base+val"] = "trained on the validation classes too"
    for name in list_other_training_data(result):
        reasons[f"trained on {name}"] = (
            "other images, or another split, of the same name as the scored data set"
            if name == result.data.name
            else "not the data set that it is scored on"
        )
    if result.evaluation.tuned_on_target:
        reasons["tuned on target"] = "uses the scored data set's labeled base or validation classes"
    return (ComparabilityWarning(*reason, "extra data") for reason in reasons.items())


def _check_seen_classes(result: Result) -> Iterator[ComparabilityWarning]:
    count = result.seen_class_count
    if count is None:
        meaning = "the features do not say which classes their model was trained on"
        yield ComparabilityWarning("seen classes unknown", meaning, "model")
    elif count:
        meaning = f"trained on {count} of the classes that it is scored on"
        yield ComparabilityWarning(f"{count} seen", meaning, "model")


def _check_protocol(result: Result) -> Iterator[ComparabilityWarning]:
    protocol, evaluation, reasons = result.protocol, result.evaluation, {}
    if protocol.split != "novel":
        reasons[f"{protocol.split} split"] = "not a test figure"
    if protocol.by_image:
        reasons["split by image"] = "every split has the same classes"
    if protocol.copies_allowed:
        reasons["copies allowed"] = "a query may be a copy of a support image"
    copy_count = evaluation.cross_split_copies
    if copy_count and copy_count >= MIN_COPY_FRACTION * (evaluation.images or 0):
        reasons[f"{copy_count} copies"] = (
            f"{copy_count} scored images have a copy in another split or in the training images"
        )
    return (ComparabilityWarning(*reason, "protocol") for reason in reasons.items())
