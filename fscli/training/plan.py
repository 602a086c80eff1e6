"""From what the caller asked for to every setting of a training run."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from fscli.backbones import BACKBONES
from fscli.backbones._interface import POOLED_HEADS, load_backbone
from fscli.backbones.pretrained import is_timm
from fscli.config.plugins import split_reference
from fscli.config.resolver import Layer, Request, Resolved, resolve
from fscli.errors import UsageError
from fscli.images.augment import Augmentation
from fscli.images.originals import Originals
from fscli.images.preprocess import Preprocessing
from fscli.images.sampling import Indices, select_training_rows
from fscli.images.store import ImageStore
from fscli.methods import METHODS
from fscli.methods._interface import EpisodicMethod, Method, load_method
from fscli.models.architecture import Architecture
from fscli.models.loading import Model, is_outside_weights
from fscli.models.weight_files import read_backbone_name
from fscli.runtime import ranks
from fscli.runtime.progress import log
from fscli.settings import Added, Options, PathText, Values, build_options
from fscli.store.artifacts import Artifact
from fscli.training.fine_tuning import OUTSIDE_WEIGHTS_DEFAULTS, FineTuning
from fscli.training.settings import Training

LIMITED, ROUNDED = "limited by the data or the model", "rounded up for the ranks to share equally"
INIT_SETTINGS = ("init", "init_epochs", "init_settings")
DEFAULT_METHOD = "best"
LARGEST_PADDED_SIZE = 40
SMALL_DATA = 15_000
"""Training images. It lies between CUB's 5,885 and CIFAR-FS's 38,400."""


class Choices(Options):
    method: str = DEFAULT_METHOD
    """See `fscli list methods`, or give FILE.py:Class."""
    backbone: PathText = "conv4"
    """See `fscli list backbones`, or give FILE.py:Class. `timm/NAME` or a .pth has weights too."""
    init: PathText | None = None
    """What to start from: a model artifact, outside weights, or a method to train first."""
    init_epochs: int | None = Field(None, ge=1)
    """The epochs of that first training. By default `epochs`, if given, or the method's own."""
    init_settings: dict[str, Any] = {}
    """In a recipe, any other settings of that first training."""
    train_on: Literal["base", "base+val"] = "base"
    """With `base+val` nothing is left to validate on, and the last weights are kept."""
    size: Annotated[int | None, Field(ge=8, le=1024), Added(None)] = None
    """Train on the original files at this side, not on the stored copies, as outside weights do."""
    holdout: Annotated[float, Field(ge=0, le=0.5), Added(0.0)] = 0
    """The share of each base class's images kept out of training, for `--protocol generalized`."""


def register_components(request: Request) -> Request:
    """Import the components that the request names, and give them their stored names."""
    names = {"method": METHODS.register(request.get("method", DEFAULT_METHOD))}
    backbone, init = request.get("backbone"), request.get("init")
    if isinstance(backbone, type) or (backbone and not is_outside_weights(os.fspath(backbone))):
        names["backbone"] = BACKBONES.register(backbone)
    if init and (
        isinstance(init, type) or split_reference(str(init))[1] or init in METHODS.names()
    ):
        names["init"] = METHODS.register(init)
    return request.replace_values(**names)


class Start(NamedTuple):
    """What a run starts from."""

    method: str
    backbone: str
    weights: str | None
    """Outside weights for the backbone: a timm model or a .pth file."""
    init: str | None
    """A model artifact, or a method to train first."""


def resolve_start(request: Request) -> Start:
    method = load_method(request.get("method", DEFAULT_METHOD))
    choices = build_options(Choices, method.defaults | dict(request))
    backbone, init, weights = choices.backbone, choices.init, None
    if is_outside_weights(backbone):
        weights = backbone
    if init and is_outside_weights(init):
        if weights not in (None, init):
            raise UsageError(f"--backbone {weights} and --init {init} both give weights. Keep one.")
        weights, init = init, method.defaults.get("init")
    inherited = backbone
    if weights:
        inherited = "pretrained" if is_timm(weights) else read_backbone_name(weights)
        backbone = inherited if backbone == weights else backbone
    if init and not METHODS.can_load(init):
        inherited = Artifact.open(init, "model").settings["backbone"]
    if "backbone" in request and backbone != inherited:
        raise UsageError(f"{init or weights} is a {inherited}, not a {request['backbone']}.")
    return Start(choices.method, inherited, weights, init)


def resolve_training(
    request: Request,
    image_size: int | None = None,
    labels: Indices | None = None,
    parent: Model | None = None,
    has_originals: bool = False,
) -> Resolved:
    """Without the data's `image_size` and training `labels`, as for many small images."""
    start = resolve_start(request)
    method, backbone = load_method(start.method), load_backbone(start.backbone)
    large = (image_size or 0) > LARGEST_PADDED_SIZE
    defaults = [
        Layer("method, by image size", {"crop": method.crops[large]}),
        Layer("method", method.defaults),
        Layer("method, by backbone", method.backbone_defaults.get(start.backbone, {})),
    ]
    if labels is not None and len(labels) < SMALL_DATA:
        values = method.small_data_defaults.get(start.backbone, {})
        defaults.append(Layer("method, by image count", values))
    if labels is not None and image_size and not (parent or start.weights):
        values = method.get_size_defaults(start.backbone, image_size, len(labels), request)
        defaults.append(Layer("method, by image size", values))
    if start.weights or (parent and parent.record.outside_weights):
        defaults.append(Layer("fine-tuning", OUTSIDE_WEIGHTS_DEFAULTS))
    if parent and parent.record.outside_weights and has_originals:
        defaults.append(Layer("init", {"size": parent.extractor.backbone.preprocessing.size}))
    if parent:
        values = parent.extractor.backbone.settings.values()
        defaults.append(Layer("init", {f"backbone.{name}": v for name, v in values.items()}))
    overrides = [Layer("init", {"backbone": start.backbone})] if start.init or start.weights else []

    def resolve_layers() -> Resolved:
        components = {"method": method, "backbone": backbone}
        models = (Choices, Training, FineTuning, Augmentation)
        return resolve(request, models, components, defaults=defaults, overrides=overrides)

    if labels is not None:
        values = resolve_layers().values
        overrides += _fit_to_data(values, method, backbone.any_size and large, labels, request)
    return resolve_layers()


def resolve_for_typical_data(request: Request) -> list[Resolved]:
    """For small and large images, each of few and of many."""
    request = register_components(request)
    return [
        resolve_training(request, size, np.arange(count) % 64)
        for size in (32, 84)
        for count in (40_000, 6_000)
    ]


def _fit_to_data(
    values: Values, method: type[Method], can_shrink: bool, labels: Indices, request: Request
) -> list[Layer]:
    changes = method.compute_limits(values, int(labels.max()) + 1, int(np.bincount(labels).min()))
    if values["crop"] == "shrunk" and not (
        can_shrink and method.any_size and values["head"] in POOLED_HEADS
    ):
        if "crop" in request:
            raise UsageError(
                f"crop=shrunk needs images above {LARGEST_PADDED_SIZE} px, a backbone of ours with "
                "head=average or rms, and a method that takes any size. Use crop=resized."
            )
        changes["crop"] = "resized"
    if values["batch_size"] > len(labels) and not issubclass(method, EpisodicMethod):
        changes["batch_size"] = len(labels)
    layers = [Layer(LIMITED, changes)]
    if extra := -(values | changes)["batch_size"] % ranks.get_world_size():
        size = (values | changes)["batch_size"] + extra
        layers.append(Layer(ROUNDED, {"batch_size": size}))
    return layers


@dataclass(frozen=True)
class TrainingPlan:
    resolved: Resolved
    architecture: Architecture
    rows: Indices
    """Of the store: the training images."""
    labels: Indices

    def log_adjustments(self) -> None:
        for setting in self.resolved.settings:
            if setting.origin in (LIMITED, ROUNDED):
                log.info(f"Using {setting.name}={setting.value}: {setting.origin}.")

    @property
    def training(self) -> Training:
        return self.resolved.get(Training)

    @property
    def settings(self) -> Values:
        """As the manifest records them. What the run starts from is an input instead."""
        return {k: v for k, v in self.resolved.values.items() if k not in INIT_SETTINGS}


def plan_training(request: Request, store: ImageStore, parent: Model | None) -> TrainingPlan:
    choices = resolve_training(request).get(Choices)
    labels, class_names = _get_training_classes(store, choices.train_on)
    rows = select_training_rows(store, choices.train_on, choices.holdout)
    needs_originals = choices.size or (parent and parent.record.outside_weights)
    has_originals = bool(needs_originals) and Originals(store.artifact).available
    if choices.size and not has_originals:
        raise UsageError(
            f"size={choices.size} needs the original files of {store.artifact.path}, which are not "
            "available. Run prepare-data on them again, or leave size out."
        )
    image_size = choices.size or store.size
    resolved = resolve_training(request, image_size, labels[rows], parent, has_originals)
    size = resolved.get(Choices).size
    inherited = parent.extractor.backbone.preprocessing.values() if parent else {}
    if size is None:  # The stored copies are stretched, and so must be all later images.
        inherited = {name: inherited[name] for name in ("mean", "std") if name in inherited}
    architecture = Architecture(
        method=resolved.get(Choices).method,
        backbone=resolved.get(Choices).backbone,
        method_settings=resolved.component_options["method"].values(),
        backbone_settings=resolved.component_options["backbone"].values(),
        preprocessing=build_options(Preprocessing, inherited | {"size": size or store.size}),
        classes=len(class_names),
        class_names=class_names,
        seen_classes=sorted({*class_names, *(parent.seen_classes if parent else ())}),
    )
    return TrainingPlan(resolved, architecture, rows, labels[rows])


def _get_training_classes(store: ImageStore, train_on: str) -> tuple[Indices, list[str]]:
    """The labels of the store's first rows, numbered through the splits, and their names."""
    labels: list[Indices] = []
    names: list[str] = []
    for name in train_on.split("+"):
        if name not in store.splits:
            raise UsageError(f"{store.artifact.path} has no {name} classes to train on.")
        labels.append(store.splits[name].labels + len(names))
        names += store.splits[name].class_names
    if len(names) < 2:
        raise UsageError(f"Training needs two or more classes, and {store.artifact.path} has one.")
    return np.concatenate(labels), names
