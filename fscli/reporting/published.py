"""The published figure for a result, where the two were measured under the same protocol."""

import functools
import tomllib
from importlib import resources
from typing import Any, NamedTuple

from fscli.reporting.comparability import list_other_training_data
from fscli.reporting.results import Result
from fscli.store.provenance import ModelRecord

DEFAULTS = {"train_on": "base", "procedure": "own"}


class PublishedFigure(NamedTuple):
    accuracy: float
    source: str


def find_published_figure(result: Result) -> PublishedFigure | None:
    model = result.model
    if model is None or not _matches_published_protocol(result, model):
        return None
    is_own = result.procedure == model.evaluation
    measured = {
        "method": model.method,
        "backbone": model.backbone,
        "benchmark": result.data.benchmark,
        "train_on": result.train_on,
        "procedure": "own" if is_own else " ".join(result.procedure.values()),
    }
    shots = str(result.shots)
    for source, figures in _load_figures()["sources"].items():
        for figure in figures:
            if shots in figure and measured.items() <= (DEFAULTS | figure).items():
                return PublishedFigure(figure[shots], source)
    return None


def is_reconstruction(method: str) -> bool:
    return method in _load_figures()["reconstructions"]


def get_departure(method: str) -> str | None:
    """How our implementation differs from the published one."""
    if is_reconstruction(method):
        return "our reconstruction, not checked against the authors' code"
    return _load_figures()["departures"].get(method)


@functools.cache
def _load_figures() -> dict[str, Any]:
    return tomllib.loads((resources.files("fscli.reporting") / "published.toml").read_text("utf-8"))


def _matches_published_protocol(result: Result, model: ModelRecord) -> bool:
    protocol = result.protocol
    if not (result.data.benchmark and result.training):
        return False
    count = _load_figures()["generated"].get(model.method, 0)
    widths = _load_figures()["widths"].get(model.backbone)
    return (
        (protocol.kind, protocol.split, protocol.ways) == ("standard", "novel", 5)
        and not (protocol.imbalance or protocol.by_image or result.data.folds)
        and not (model.outside_weights or list_other_training_data(result))
        and not result.seen_class_count
        and result.training.get("widths", widths) == widths
        and (result.generator, result.generated_count) == (model.method if count else None, count)
        and not result.augmentation.get("refit")
        and result.augmentation.get("variance") != "classmates"
    )
