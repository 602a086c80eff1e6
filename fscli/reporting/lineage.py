"""A result's lineage without its seeds.

Two results are replicates of each other only if their seeds are all that differs.
"""

import json
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from fscli.reporting.results import Result
from fscli.store.artifacts import compute_fingerprint
from fscli.store.provenance import DataRecord, ModelRecord, StageRecord

DIGEST_LENGTH = 8
EVALUATION_STAGE = "eval-episodes"
IMPORTED = "imported"
SPLIT_SEEDS = ("seed", "fold")
_TRAINING_COLUMNS = {"method", "backbone", "epochs", "train_on"}
_EVALUATION_COLUMNS = {
    *("split", "ways", "shots", "queries", "imbalance", "episodes", "seed", "protocol"),
    *("classifier", "transform", "per_image", "generated_weight", "verdict"),
    *("fit_on", "exclude_copies"),
}


class Attribute(NamedTuple):
    """A setting, a code version or a digest of content that has no column of its own."""

    owner: tuple[str | None, ...]
    """The component that gives `name` its meaning."""
    name: str
    value: Any
    is_neutral: bool = False
    """At a value that computes what a release without the setting did."""


def list_attributes(result: Result) -> list[Attribute]:
    """Everything that decides the result, except its seeds, its protocol and the label columns."""
    provenance, classifier = result.provenance, result.procedure["classifier"]
    owner = ("method", result.model.method if result.model else None)
    attributes = list(_describe_model(result.model, result.data, owner)) if result.model else []
    if extraction := provenance.extraction:
        attributes += _describe_stage(extraction, owner, "extract.", set())
        if not result.model:
            digest = (extraction.content or result.data.content)[:DIGEST_LENGTH]
            attributes.append(Attribute((IMPORTED, extraction.name), "features", digest))
    if result.generated_count and provenance.augmentation:
        owner = ("generator", result.generator)
        weight = result.evaluation.settings["generated_weight"]
        attributes += _describe_stage(
            provenance.augmentation, owner, "augment.", {"method", "seed"}
        )
        attributes.append(Attribute(owner, "generated_weight", weight))
    owner = ("classifier", classifier)
    attributes += _describe_stage(result.evaluation, owner, f"{classifier}.", _EVALUATION_COLUMNS)
    return attributes


def get_lineage_key(result: Result, merge_imported: bool = False) -> Hashable:
    """Equal for replicates. With `merge_imported`, each imported file counts as a seed."""
    attributes = frozenset(
        attribute
        for attribute in list_attributes(result)
        if not (attribute.is_neutral or (merge_imported and attribute.owner[0] == IMPORTED))
    )
    return (
        attributes,
        result.model and result.model.backbone,
        *(result.training.get(name) for name in ("epochs", "train_on")),
        *(result.generator, result.generated_count, *result.procedure.values()),
        result.evaluation.tuned_on_target,
    )


def separate_revisions(results: list[Result]) -> dict[int | None, list[Result]]:
    """Of one lineage, by the revision of `eval-episodes`, or all under None if that is no conflict.

    A result records the revision only where it had an effect, which can depend on the class split
    and the shots. It therefore separates only results that agree in both.
    """
    by_revision: dict[int | None, list[Result]] = {}
    revisions_by_cell: dict[tuple[str, int], set[int]] = {}
    for result in results:
        revision = result.evaluation.code.get(EVALUATION_STAGE, 1)
        by_revision.setdefault(revision, []).append(result)
        revisions_by_cell.setdefault((result.summary["images_id"], result.shots), set()).add(
            revision
        )
    has_conflict = any(len(revisions) > 1 for revisions in revisions_by_cell.values())
    return by_revision if has_conflict else {None: results}


def get_source_key(result: Result) -> str:
    """Equal for the same images, also under another seed or fold of the class split."""
    data = result.data
    if data.source_id and any(data.settings.get(name) is not None for name in SPLIT_SEEDS):
        settings = {k: v for k, v in _get_active_settings(data).items() if k not in SPLIT_SEEDS}
        return compute_fingerprint(data.source_id, data.name, settings, data.code)
    return result.summary["images_id"]


def _describe_model(
    model: ModelRecord, scored: DataRecord, owner: tuple[str | None, ...], prefix: str = ""
) -> Iterator[Attribute]:
    # Only the last model of the chain has columns.
    hidden = {"seed", "method"} if prefix else {"seed", *_TRAINING_COLUMNS}
    yield from _describe_stage(model, owner, prefix, hidden)
    # `content` also lists the digest of `init`, which depends on the seed of that model.
    inherited = model.init and (model.init.digest or model.init.content)
    if weights := [part for part in model.content.split("+") if part and part != inherited]:
        digest = compute_fingerprint(weights)[:DIGEST_LENGTH]
        yield Attribute((*owner, model.backbone), f"{prefix}weights", digest)
    if model.data:
        digest = _get_data_digest(model.data)
        is_scored = model.data.digest == scored.digest or digest == _get_data_digest(scored)
        name = None if model.data.is_same_data(scored) else model.data.name
        yield Attribute((*owner, name), f"{prefix}train_data", "scored" if is_scored else digest)
    if model.settings:
        yield Attribute(owner, f"{prefix}init", model.init and model.init.method)
    if model.init:
        init_owner = (*owner, "init", model.init.method)
        yield from _describe_model(model.init, scored, init_owner, f"{prefix}init.")


def _describe_stage(
    record: StageRecord, owner: tuple[str | None, ...], prefix: str, hidden: set[str]
) -> Iterator[Attribute]:
    for name, value in record.settings.items():
        if name not in hidden:
            is_neutral = name in record.neutral_settings
            yield Attribute(owner, prefix + name, _to_scalar(value), is_neutral)
    if code := {name: v for name, v in record.code.items() if name != EVALUATION_STAGE}:
        yield Attribute(owner, f"{prefix}code", compute_fingerprint(code)[:DIGEST_LENGTH])


def _get_data_digest(data: DataRecord) -> str:
    """Of the prepared pixels and their split, whatever the data set is called."""
    settings = {k: v for k, v in _get_active_settings(data).items() if k != "name"}
    return compute_fingerprint(data.content or data.name, settings, data.code)[:DIGEST_LENGTH]


def _get_active_settings(record: StageRecord) -> dict[str, Any]:
    return {k: v for k, v in record.settings.items() if k not in record.neutral_settings}


def _to_scalar(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True)
    return ",".join(str(_to_scalar(item)) for item in value) if isinstance(value, list) else value
