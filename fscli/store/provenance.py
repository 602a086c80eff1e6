"""Provenance: the typed record of every stage behind an artifact, which its manifest holds whole.

A stage's record has the fields of `StageRecord`, from its manifest, and those keys of its summary
that the record's class declares. Reports, pairing and leak checks read nothing else.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from fscli.settings import Values

DEFAULT_EVALUATION = {"classifier": "prototype", "transform": "l2"}
DEFAULT_AUGMENTER = "mfgn"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class StageRecord(_Record):
    digest: str = ""
    """Of the stage's artifact. Empty for a frozen model and for imported features' data."""
    settings: Values = {}
    code: Values = {}
    """The code version of each component that has one."""
    content: str = ""
    """A digest of any input that is no artifact: images, outside weights or a feature file."""
    device: str | None = None
    precision: str | None = None
    hardware: str | None = None
    neutral_settings: list[str] = []
    """The settings that are at their `Added` neutral value, which earlier releases lack."""


class DataRecord(StageRecord):
    name: str
    benchmark: str | None = None
    cropped: bool = False
    source_id: str | None = None
    """Equal for the same images under any split."""
    classes: dict[str, int] = {}
    """The class count of each split."""
    split: str | None = None
    """The name of the split. Under `by-image`, all splits have the same classes."""
    folds: int | None = None
    fold: int | None = None

    def is_same_data(self, scored: "DataRecord") -> bool:
        """By content and split. Training data of format 1 whose model is gone has only its name."""
        if not self.digest:
            return self.name == scored.name
        return self.digest == scored.digest or self.content == scored.content


class ModelRecord(StageRecord):
    method: str
    """`frozen` for outside weights that fscli has not trained."""
    backbone: str
    data: DataRecord | None = None
    """What it was trained on."""
    init: "ModelRecord | None" = None
    """What it started from, or learned from."""
    outside_weights: bool = False
    parameters: int | None = None
    train_seconds: float = 0
    """With those of `init`."""
    evaluation: Values = DEFAULT_EVALUATION
    """The classifier and the transform of the method's own test procedure."""
    augmenter: str = DEFAULT_AUGMENTER
    has_generator: bool = False
    averages_views: bool = False

    def list_lineage(self) -> "list[ModelRecord]":
        """This model, then what it started from, and so on."""
        return [self, *(self.init.list_lineage() if self.init else ())]


class ExtractionRecord(StageRecord):
    name: str | None = None
    """Of the file that the features were imported from."""
    views: int | None = None
    """How many views of an image its feature averages."""
    seen_classes: dict[str, int | None] | None = None
    """For each split, its classes that the model was trained on. None if that is unknown."""


class EvaluationRecord(StageRecord):
    protocol: str = "standard"
    classes: int | None = None
    images: int | None = None
    """Like `classes`, the count in the scored split."""
    cross_split_copies: int = 0
    """The scored split's images that have a copy in another split or in the training data."""
    copies_allowed: bool = False
    """Whether the split has copies, and a query could be a copy of a support image."""
    tuned_on_target: bool = False
    """Whether a cross-domain result used the scored data's own base or validation classes."""
    seen_classes: dict[str, int | None] | None = None
    """It supersedes the extraction's count, which 0.3.0 made from class names alone."""


class Provenance(_Record):
    data: DataRecord | None = None
    """The images that were extracted and scored. A model's training images are `model.data`."""
    model: ModelRecord | None = None
    """None for imported features."""
    extraction: ExtractionRecord | None = None
    augmentation: StageRecord | None = None
    evaluation: EvaluationRecord | None = None

    @property
    def default_evaluation(self) -> Values:
        return self.model.evaluation if self.model else DEFAULT_EVALUATION

    @property
    def default_augmenter(self) -> str:
        return self.model.augmenter if self.model else DEFAULT_AUGMENTER

    @property
    def is_cross_domain(self) -> bool:
        """Whether the model was trained on other images, or another split of them, than `data`."""
        source, target = self.model.data if self.model else None, self.data
        return bool(source and target and not source.is_same_data(target))

    def count_seen_classes(self, split: str) -> int | None:
        """None if the features do not say what their model was trained on."""
        records = (self.evaluation, self.extraction)
        counts = next((r.seen_classes for r in records if r and r.seen_classes), None)
        return None if counts is None else counts.get(split, 0)


def build_provenance(
    kind: str, record: Values, summary: Values, inputs: Mapping[str, Provenance]
) -> Provenance:
    """Add a stage to its inputs' provenance, by role. `record` has the fields of `StageRecord`."""
    fields: Values = summary | record
    if kind == "data":
        return Provenance(data=DataRecord(**fields))
    if kind == "model":
        data = inputs["data"].data if "data" in inputs else None
        init = inputs["init"].model if "init" in inputs else _make_frozen_model(record, summary)
        model = {"method": record["settings"]["method"], "data": data, "init": init}
        return Provenance(model=ModelRecord(**fields | model))
    model_record = inputs["model"].model if "model" in inputs else None
    if kind == "features":
        imported = DataRecord(
            name=summary.get("name") or "",
            content=record["content"],
            classes=summary.get("classes", {}),
        )
        return Provenance(
            data=inputs["data"].data if "data" in inputs else imported,
            model=model_record or _make_frozen_model(record, summary),
            extraction=ExtractionRecord(**fields),
        )
    if kind == "predictor":
        return Provenance(model=model_record, evaluation=EvaluationRecord(**record))
    source = inputs.get("augmented") or inputs["features"]
    if kind == "augmented":
        return source.model_copy(update={"augmentation": StageRecord(**record)})
    return source.model_copy(update={"evaluation": EvaluationRecord(**fields)})


def _make_frozen_model(record: Values, summary: Mapping[str, Any]) -> ModelRecord | None:
    """Outside weights have no artifact: the stage that used them has them in its summary."""
    frozen = summary.get("frozen_model")
    return frozen and describe_frozen_model(**frozen, content=record["content"])


def describe_frozen_model(backbone: str, content: str, parameters: int | None) -> ModelRecord:
    return ModelRecord(
        method="frozen",
        backbone=backbone,
        content=content,
        parameters=parameters,
        outside_weights=True,
    )
