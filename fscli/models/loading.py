"""Opening a model for inference: one of ours, one from timm, or a file of weights."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.backbones.pretrained import Pretrained, is_timm
from fscli.errors import UsageError
from fscli.methods import METHODS
from fscli.models.architecture import WEIGHTS, Architecture
from fscli.models.extractor import FeatureExtractor
from fscli.models.weight_files import is_weight_file, load_weight_file
from fscli.runtime.devices import Runtime
from fscli.settings import Values
from fscli.store.artifacts import Artifact, PathLike, compute_fingerprint
from fscli.store.provenance import ModelRecord, describe_frozen_model

ExtractorT = TypeVar("ExtractorT", bound=FeatureExtractor)


@dataclass(frozen=True)
class Model:
    """A model in evaluation mode. One with outside weights has no artifact and no architecture."""

    extractor: FeatureExtractor
    label: str
    digest: str
    record: ModelRecord
    architecture: Architecture | None = None
    artifact: Artifact | None = None
    weights: str | None = None
    """Where outside weights came from: a name on the hub, or an absolute path."""

    @property
    def seen_classes(self) -> list[str]:
        return self.architecture.seen_classes if self.architecture else []

    @property
    def default_views(self) -> Values:
        """The settings of `Views` that hold unless others are given."""
        if not self.record.averages_views:
            return {}
        return {"flip": self.record.settings["flip"], "crops": "training"}

    def get_code_versions(self) -> Values:
        """For `Plan.code`: of the classes that compute this model's output."""
        return {
            "backbone": self.extractor.backbone.get_code_version(),
            "extractor": self.extractor.get_code_version(),
        }

    def summarize(self) -> Values:
        """For the summary of a stage that uses outside weights, which have no artifact."""
        frozen = self.record.model_dump(include={"backbone", "parameters"})
        return {} if self.artifact else {"frozen_model": frozen, "weights": self.weights}


def is_outside_weights(name: str) -> bool:
    return is_timm(name) or is_weight_file(name)


def open_model(
    source: PathLike, runtime: Runtime, size: int | None = None, training_heads: bool = False
) -> Model:
    """`size` changes the resolution of outside weights. Ours keep that of their training.

    With `training_heads`, the extractor is the whole `Method` if its code is available.
    """
    name = os.fspath(source)
    if is_timm(name):
        model = _wrap_backbone(Pretrained.fetch(name, size), name)
    elif is_weight_file(name):
        model = _wrap_backbone(load_weight_file(Path(name).expanduser(), size), name)
    elif Path(name).expanduser().exists():
        model = _open_artifact(Artifact.open(source, "model"), training_heads)
    else:
        raise UsageError(f"{name} does not exist. Give a model's directory, timm/NAME or a .pth.")
    move_to_device(model.extractor, runtime).eval().requires_grad_(False)
    return model


def check_size(model: Model, size: int | None) -> None:
    own = model.extractor.backbone.preprocessing.size
    if size not in (None, own):
        raise UsageError(
            f"Only outside weights take a size. {model.label} was trained at {own} px."
        )


def move_to_device(extractor: ExtractorT, runtime: Runtime) -> ExtractorT:
    extractor.backbone.bf16 = runtime.bf16
    for module in extractor.modules() if runtime.bf16 and runtime.device.type == "cpu" else ():
        if isinstance(module, nn.Conv2d) and max(module.stride) > 1:
            module.forward = partial(_convolve_safely, module.forward)  # type: ignore[method-assign]
    return extractor.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _convolve_safely(convolve: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """On a CPU, torch 2.14's strided bf16 convolution of a 1 × 1 map has a non-finite gradient."""
    if maps.shape[-2:] != (1, 1):
        return convolve(maps)
    with torch.autocast("cpu", enabled=False):
        return convolve(maps.float()).to(maps.dtype)


def _open_artifact(artifact: Artifact, training_heads: bool) -> Model:
    architecture = Architecture.read(artifact)
    weights = safetensors.torch.load_file(artifact.file(WEIGHTS))
    extractor: FeatureExtractor
    heads_available = training_heads and METHODS.can_load(architecture.method)
    if architecture.plain_extractor and not heads_available:
        extractor = FeatureExtractor(architecture.build_backbone())
        weights = {name: w for name, w in weights.items() if name.startswith("backbone.")}
    else:
        extractor = architecture.build()
    try:
        extractor.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(f"The weights of {artifact.path} do not fit its code: {error}") from None
    record = artifact.provenance.model
    assert record is not None
    return Model(extractor, artifact.label, artifact.digest, record, architecture, artifact)


def _wrap_backbone(backbone: Backbone, name: str) -> Model:
    weights = {key: values.clone() for key, values in backbone.state_dict().items()}
    digest = compute_fingerprint(
        hashlib.sha256(safetensors.torch.save(weights)).hexdigest(),
        backbone.settings.values(),
        backbone.preprocessing.values(),
    )
    label = Path(name).resolve().name
    record = describe_frozen_model(label, digest, backbone.count_parameters())
    path = Path(name).expanduser()
    origin = str(path.resolve()) if path.exists() else name
    return Model(FeatureExtractor(backbone), label, digest, record, weights=origin)
