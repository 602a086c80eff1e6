"""The payload of a `predictor` artifact. It is JSON and safetensors, so loading runs no code."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Request
from fscli.evaluation.transforms import Transform
from fscli.images.views import Views
from fscli.inference.decision_rule import DecisionRule, HeldOut
from fscli.inference.encoder import CachedModel, Encoder
from fscli.inference.head import Head
from fscli.inference.lazy_model import LazyModel, ModelDescription
from fscli.inference.neighbor_graph import NeighborGraph
from fscli.inference.predictor import Examples, Predictor
from fscli.inference.settings import resolve_output_settings
from fscli.inference.support_set import SupportSet
from fscli.inference.text_model import TextModel
from fscli.models.architecture import WEIGHTS, Architecture
from fscli.models.extractor import FeatureExtractor
from fscli.models.loading import Model, move_to_device
from fscli.runtime.devices import Runtime
from fscli.settings import Values, build_options, load_stored_options
from fscli.store.artifacts import Artifact

CONFIG, TENSORS = "predictor.json", "predictor.safetensors"


class _Config(BaseModel):
    class_names: list[str]
    model: ModelDescription
    """Its weights are in the artifact, unless there is no support."""
    text_model: tuple[str, ModelDescription] | None
    """Its name and description. Its weights are not copied."""
    text_weight: float
    image_weight: float
    transform_steps: list[str]
    classifier_settings: Values
    support_paths: list[Any]
    """Strings, which pydantic would refuse for a file name that is not UTF-8."""
    support_digests: list[str]


def save_predictor(predictor: Predictor, text_model: TextModel | None, directory: Path) -> None:
    rule, examples, model = predictor.rule, predictor.examples, predictor.encoder.image_model.model
    text = text_model if predictor.text_weight else None
    paths = [Path(path).absolute() for path in examples.paths] if examples else []
    config = _Config(
        class_names=predictor.class_names,
        model=model.description,
        text_model=(text.name, text.image_model.model.description) if text else None,
        text_weight=predictor.text_weight,
        image_weight=rule.image_weight,
        transform_steps=rule.transform.steps,
        classifier_settings=rule.head.classifier.settings.values() if rule.head else {},
        support_paths=[str(path) for path in paths],
        support_digests=examples.digests if examples else [],
    )
    groups = {
        "rule": _get_tensors(rule),
        "transform": rule.transform.state,
        "graph": _get_tensors(rule.graph),
        "head": _get_tensors(rule.head),
        "state": rule.head.state if rule.head else {},
        "support": _get_tensors(examples.support if examples else None),
        "held_out": examples.held_out._asdict() if examples else {},
    }
    tensors = {
        f"{group}.{name}": values.contiguous().clone()
        for group, members in groups.items()
        for name, values in members.items()
    }
    (directory / CONFIG).write_text(json.dumps(config.model_dump(), indent=1), encoding="utf-8")
    (directory / TENSORS).write_bytes(safetensors.torch.save(tensors))
    if examples:
        _save_model(model.open_exact(), directory)


def load_predictor(
    artifact: Artifact, request: Request, device: str | None, cache_directory: Path
) -> Predictor:
    """`request` can change the stored `OutputSettings`."""
    settings = resolve_output_settings(request, artifact.settings)
    config = _Config(**json.loads(artifact.file(CONFIG).read_bytes()))
    groups: dict[str, Any] = {"rule": {}, "transform": {}}
    for key, values in safetensors.torch.load(artifact.file(TENSORS).read_bytes()).items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = values
    runtime, joint_model = Runtime.choose(device, settings.precision), None
    if config.text_model:
        name, description = config.text_model
        text_model = TextModel(name, runtime, settings.precision, cache_directory, description)
        joint_model = text_model.image_model
    rule = DecisionRule(Transform(config.transform_steps, groups["transform"]), **groups["rule"])
    image_model, examples = joint_model, None
    if "head" in groups:
        kind = load_classifier(artifact.settings["classifier"])
        options = load_stored_options(kind.Settings, config.classifier_settings, "the classifier")
        rule = replace(
            rule,
            graph=NeighborGraph(**groups["graph"]) if "graph" in groups else None,
            head=Head(kind(options), groups.get("state", {}), **groups["head"]),
            image_weight=config.image_weight,
        )
        support, held_out = SupportSet(**groups["support"]), HeldOut(**groups["held_out"])
        examples = Examples(config.support_paths, config.support_digests, support, held_out)
        model = LazyModel(
            lambda: _open_model(artifact, config.model, runtime),
            runtime,
            settings.precision,
            config.model,
        )
        image_model = CachedModel(model, build_options(Views, artifact.settings), cache_directory)
    assert image_model is not None
    encoder = Encoder(image_model, joint_model, settings.skip_unreadable)
    return Predictor(
        config.class_names, encoder, rule, examples, settings, config.text_weight, artifact
    )


def _get_tensors(instance: Any) -> dict[str, Tensor]:
    """The tensor fields of a dataclass, or of None."""
    values = {f.name: getattr(instance, f.name) for f in fields(instance)} if instance else {}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def _save_model(model: Model, directory: Path) -> None:
    backbone = model.extractor.backbone
    architecture = model.architecture or Architecture(
        method=model.record.method,
        backbone=type(backbone).__module__.rpartition(".")[2],
        method_settings={},
        backbone_settings=backbone.settings.values(),
        preprocessing=backbone.preprocessing,
        classes=0,
        seen_classes=[],
        plain_extractor=True,
    )
    architecture.save(model.extractor.state_dict(), directory)


def _open_model(artifact: Artifact, description: ModelDescription, runtime: Runtime) -> Model:
    architecture = Architecture.read(artifact)
    is_plain = architecture.plain_extractor
    extractor = (
        FeatureExtractor(architecture.build_backbone()) if is_plain else architecture.build()
    )
    extractor.load_state_dict(safetensors.torch.load_file(artifact.file(WEIGHTS)))
    move_to_device(extractor, runtime).eval().requires_grad_(False)
    return Model(extractor, description.label, description.digest, description.record, architecture)
