"""The versioned configuration that builds a model, and the files of a model artifact."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from fscli.backbones._interface import Backbone, load_backbone
from fscli.images.preprocess import Preprocessing
from fscli.methods._interface import Method, load_method
from fscli.settings import Options, Values, load_stored_options
from fscli.store.artifacts import Artifact

WEIGHTS = "model.safetensors"
ARCHITECTURE = "architecture.json"


class Architecture(Options):
    """All that is needed to build a model before its weights are loaded."""

    version: int = 2
    method: str
    backbone: str
    method_settings: Values
    backbone_settings: Values
    preprocessing: Preprocessing
    classes: int
    class_names: list[str] | None = None
    """Of the classes that its labels index. Version 1 lacks them."""
    seen_classes: list[str]
    """The classes that it, or a model that it started from, was trained on."""
    plain_extractor: bool = False
    """Whether inference needs only the backbone."""

    @classmethod
    def read(cls, artifact: Artifact) -> "Architecture":
        stored = json.loads(artifact.file(ARCHITECTURE).read_bytes())
        if "version" not in stored:
            stored = _migrate_version_1(stored)
        owner = f"the preprocessing of {artifact.path.name}"
        preprocessing = load_stored_options(Preprocessing, stored["preprocessing"], owner)
        return cls(**stored | {"preprocessing": preprocessing})

    def build_backbone(self) -> Backbone:
        backbone = load_backbone(self.backbone)
        owner = f"the backbone {self.backbone}"
        settings = load_stored_options(backbone.Settings, self.backbone_settings, owner)
        return backbone(settings, self.preprocessing)

    def build(self) -> Method:
        cls = load_method(self.method)
        owner = f"the method {self.method}"
        settings = load_stored_options(cls.Settings, self.method_settings, owner)
        method = cls(self.build_backbone(), settings, self.classes)
        method.class_names, method.seen_classes = self.class_names, self.seen_classes
        return method

    def save(self, weights: dict[str, Tensor], directory: Path) -> None:
        (directory / ARCHITECTURE).write_text(self.model_dump_json(indent=1), encoding="utf-8")
        # Copies, since safetensors refuses tensors that are strided or that share memory.
        packed = {name: values.contiguous().clone() for name, values in weights.items()}
        (directory / WEIGHTS).write_bytes(safetensors.torch.save(packed))


def _migrate_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has the settings of the method and of the backbone in one mapping."""
    settings = stored.pop("settings")
    names = load_backbone(stored["backbone"]).Settings.names()
    return stored | {
        "method_settings": {k: v for k, v in settings.items() if k not in names},
        "backbone_settings": {k: v for k, v in settings.items() if k in names},
    }
