"""What each built-in component computes is pinned, so that a change forces its revision up.

After raising a `revision`, or changing a default, run `python -m tests.store.test_pinned_outputs`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fscli.augmenters import AUGMENTERS
from fscli.backbones import BACKBONES
from fscli.checks.feature_contracts import AugmenterContracts, ClassifierContracts
from fscli.classifiers import CLASSIFIERS
from fscli.config.resolver import Request
from fscli.images.augment import Augmentation
from fscli.images.batches import TrainingImages
from fscli.images.preprocess import Preprocessing
from fscli.methods import METHODS
from fscli.training.plan import resolve_training
from fscli.training.settings import Training

PINS = Path(__file__).with_name("pinned_outputs.json")
CPU, SIZE, CLASS_COUNT = torch.device("cpu"), 16, 5
TOLERANCE = {"rtol": 5e-3, "atol": 1e-4}


def summarize(values):
    """The norm and three fixed projections."""
    values = values.detach().flatten().double().numpy()
    directions = np.random.default_rng(0).random((3, len(values)))
    return [float(np.linalg.norm(values)), *(directions @ np.abs(values) / len(values)).tolist()]


def compute_method(cls):
    """Two steps of its own sampler, augmentation and optimizer, at a low rate."""
    small = {"method": METHODS.register(cls), "widths": "8,8,8,8", "batch_size": 2, "lr": 1e-4}
    labels = np.arange(CLASS_COUNT).repeat(4)
    resolved = resolve_training(Request.collect("pretrain", None, small), SIZE, labels)
    options = resolved.component_options
    backbone = BACKBONES.load("conv4")(options["backbone"], Preprocessing(size=SIZE))
    method = cls(backbone, options["method"], CLASS_COUNT)
    if cls.defaults.get("init"):
        method.start_from(METHODS.load("baseline")(backbone, None, CLASS_COUNT))
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (len(labels), SIZE, SIZE, 3), np.uint8)
    images = TrainingImages(pixels, labels, resolved.get(Augmentation), CPU)
    optimizer, outputs = resolved.get(Training).make_optimizer(method, CPU), []
    for _ in range(2):
        batch = images.make_batch(
            torch.from_numpy(method.sampler().sample_epoch(rng, labels, 2)[0])
        )
        optimizer.zero_grad()
        (loss := method(batch)["loss"]).backward()
        optimizer.step()
        outputs.append(loss.item())
    features = method.eval().extract_features(batch.images.flatten(0, -4))["features"]
    return resolved.values, outputs + summarize(features)


def compute_backbone(cls):
    backbone = cls(cls.Settings(), Preprocessing(size=SIZE)).eval()
    return backbone.settings.values(), summarize(backbone(torch.rand(2, 3, SIZE, SIZE)))


def compute_augmenter(cls):
    """Few steps, since a long fit amplifies rounding."""
    contracts = AugmenterContracts(cls)
    if "steps" in cls.Settings.names():
        contracts.settings = contracts.settings.model_copy(update={"steps": 3})
    return contracts.settings.values(), summarize(contracts.generate(contracts.fitted))


def compute_classifier(cls):
    contracts = ClassifierContracts(cls)
    return contracts.classifier.settings.values(), summarize(contracts.scores.softmax(dim=-1))


COMPUTE = {
    METHODS: compute_method,
    BACKBONES: compute_backbone,
    AUGMENTERS: compute_augmenter,
    CLASSIFIERS: compute_classifier,
}
COMPONENTS = {
    f"{registry.noun} {name}": (registry, name)
    for registry in COMPUTE
    for name in registry.get_builtin_files()
    if name not in ("head", "pretrained")  # These compute what a method, or timm, does.
}


def compute_pin(key):
    registry, name = COMPONENTS[key]
    torch.manual_seed(0)
    cls = registry.load(name)
    settings, outputs = COMPUTE[registry](cls)
    return {"code": cls.get_code_version(), "settings": settings, "outputs": outputs}


def changes_silently(pin, stored):
    """Whether other outputs come from the same revision and the same values of the old settings."""
    same_identity = pin["code"] == stored["code"]
    same_identity &= stored["settings"].items() <= pin["settings"].items()
    return same_identity and not np.allclose(pin["outputs"], stored["outputs"], **TOLERANCE)


@pytest.mark.parametrize("key", COMPONENTS)
def test_outputs_change_only_with_the_revision(key):
    pin, stored = compute_pin(key), json.loads(PINS.read_text())[key]
    assert not changes_silently(pin, stored), f"The outputs changed: raise the revision of {key}."
    assert pin["code"] == stored["code"], __doc__
    np.testing.assert_allclose(pin["outputs"], stored["outputs"], err_msg=__doc__, **TOLERANCE)


def test_a_changed_computation_is_noticed(monkeypatch):
    cls = CLASSIFIERS.load("prototype")
    monkeypatch.setattr(cls, "score", lambda self, state, query: 2 * query @ state["weight"].mT)
    stored = json.loads(PINS.read_text())["classifier prototype"]
    assert changes_silently(compute_pin("classifier prototype"), stored)
    monkeypatch.setattr(cls, "revision", 99, raising=False)
    assert not changes_silently(compute_pin("classifier prototype"), stored)


if __name__ == "__main__":
    old = json.loads(PINS.read_text()) if PINS.exists() else {}
    new = {key: compute_pin(key) for key in COMPONENTS}
    if refused := [key for key in old.keys() & new.keys() if changes_silently(new[key], old[key])]:
        sys.exit(f"Raise the revision of: {', '.join(refused)}")
    lines = (f"{json.dumps(key)}: {json.dumps(pin)}" for key, pin in new.items())
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
