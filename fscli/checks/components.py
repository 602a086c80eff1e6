"""`check-component`: the contracts that built-in and users' components are held to alike."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from fscli.augmenters import AUGMENTERS
from fscli.augmenters._interface import Augmenter
from fscli.backbones import BACKBONES
from fscli.backbones._interface import Backbone
from fscli.checks.feature_contracts import AugmenterContracts, ClassifierContracts
from fscli.checks.generated_data import prepare_textures
from fscli.checks.outcomes import CheckOutcome, run_check, suppress_messages
from fscli.checks.training_contracts import TrainingContracts
from fscli.classifiers import CLASSIFIERS
from fscli.classifiers._interface import Classifier
from fscli.config.plugins import import_file, split_reference
from fscli.config.registry import ComponentLike
from fscli.errors import UsageError, make_unknown_name_error
from fscli.methods import METHODS
from fscli.methods._interface import Method
from fscli.methods.baseline import Baseline
from fscli.runtime.devices import open_runtime

REGISTRIES = (METHODS, BACKBONES, AUGMENTERS, CLASSIFIERS)


def check_component(component: ComponentLike) -> list[CheckOutcome]:
    """Run the contracts of a class, a name, `FILE.py:Class`, or every component in `FILE.py`."""
    outcomes = []
    for cls in _find_classes(component):
        with tempfile.TemporaryDirectory() as directory, open_runtime("cpu"):
            noun, checks = _list_checks(cls, Path(directory))
            outcomes += [run_check(f"{noun} {cls.__name__}: {n}", c) for n, c in checks.items()]
    return outcomes


def _find_classes(component: ComponentLike) -> list[type]:
    if isinstance(component, type):
        return [component]
    name = os.fspath(component)
    file, class_name = split_reference(name)
    if file.endswith(".py"):
        classes = import_file(file)
        if not classes or class_name not in ("", *classes):
            raise make_unknown_name_error(f"component of {file}", class_name, classes)
        return [classes[class_name]] if class_name else list(classes.values())
    found = [r.load(r.register(name)) for r in REGISTRIES if name in r.names()]
    if not found:
        names = {known for registry in REGISTRIES for known in registry.names()}
        raise make_unknown_name_error("component", name, names, "Give a name, or FILE.py:Class.")
    return found


def _list_checks(cls: type, directory: Path) -> tuple[str, dict[str, Callable[[], str]]]:
    if issubclass(cls, Classifier):
        if not cls.takes_features:
            raise UsageError(
                f"{cls.__name__} scores with a model's head. Check that method instead."
            )
        checks = ClassifierContracts(cls).list_checks()
        return "classifier", {name: torch.no_grad()(check) for name, check in checks.items()}
    if issubclass(cls, Augmenter):
        checks = AugmenterContracts(cls).list_checks()
        return "augmenter", {name: torch.no_grad()(check) for name, check in checks.items()}
    if not issubclass(cls, Method | Backbone):
        raise UsageError(f"{cls.__name__} is no Method, Backbone, Augmenter or Classifier.")
    with suppress_messages():
        data = prepare_textures(directory)
    if issubclass(cls, Method):
        return "method", TrainingContracts(cls, None, data, directory).list_checks()
    return "backbone", TrainingContracts(Baseline, cls, data, directory).list_checks()
