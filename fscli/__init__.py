"""Few-shot image classification with generated features.

Each stage is a function that takes artifacts (or their paths) and settings as keywords:

    data = fscli.prepare_data("CUB_200_2011", split="cub")
    model = fscli.pretrain(data, method="mfgn", epochs=10)
    features = fscli.augment(fscli.extract_features(model))
    print(fscli.report(fscli.eval_episodes(features, shots=[1, 5])))
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fscli.augmenters._interface import Augmenter, Source
    from fscli.backbones._interface import Backbone
    from fscli.checks.components import check_component
    from fscli.checks.machine import doctor
    from fscli.classifiers._interface import Classifier, Episodes
    from fscli.images.batches import Batch
    from fscli.inference.predictor import Predictor
    from fscli.methods._interface import EpisodicMethod, LocalMethod, Method
    from fscli.models.extractor import FeatureExtractor
    from fscli.settings import Options
    from fscli.stages.augment import augment
    from fscli.stages.compare import compare
    from fscli.stages.eval_episodes import eval_episodes
    from fscli.stages.export import export
    from fscli.stages.export_recipe import export_recipe
    from fscli.stages.extract_features import extract_features
    from fscli.stages.fit import fit
    from fscli.stages.list_artifacts import list_artifacts
    from fscli.stages.predict import predict
    from fscli.stages.prepare_data import prepare_data
    from fscli.stages.pretrain import pretrain
    from fscli.stages.remove import remove
    from fscli.stages.report import report
    from fscli.stages.run import run
    from fscli.stages.select_samples import select_samples
    from fscli.store.artifacts import Artifact

__version__ = "0.4.0"
__all__ = [
    "Artifact",
    "Augmenter",
    "Backbone",
    "Batch",
    "Classifier",
    "Episodes",
    "EpisodicMethod",
    "FeatureExtractor",
    "LocalMethod",
    "Method",
    "Options",
    "Predictor",
    "Source",
    "augment",
    "check_component",
    "compare",
    "doctor",
    "eval_episodes",
    "export",
    "export_recipe",
    "extract_features",
    "fit",
    "list_artifacts",
    "predict",
    "prepare_data",
    "pretrain",
    "remove",
    "report",
    "run",
    "select_samples",
]

_MODULES = {
    "Artifact": "store.artifacts",
    "Augmenter": "augmenters._interface",
    "Backbone": "backbones._interface",
    "Batch": "images.batches",
    "Classifier": "classifiers._interface",
    "Episodes": "classifiers._interface",
    "EpisodicMethod": "methods._interface",
    "FeatureExtractor": "models.extractor",
    "LocalMethod": "methods._interface",
    "Method": "methods._interface",
    "Options": "settings",
    "Predictor": "inference.predictor",
    "Source": "augmenters._interface",
    "check_component": "checks.components",
    "doctor": "checks.machine",
}
"""Every other public name is a stage, in the module of its own name."""

if not TYPE_CHECKING:  # A type checker would otherwise accept any name.

    def __getattr__(name: str) -> Any:
        """Import a name on first use, since most of them import torch."""
        if name not in __all__:
            raise AttributeError(f"module 'fscli' has no attribute '{name}'")
        module = _MODULES.get(name, f"stages.{name}")
        return getattr(importlib.import_module(f"fscli.{module}"), name)
