"""Every component on a simulated accelerator, which must also catch planted faults."""

import pytest
import torch
import torch.nn.functional as F

import fscli
from fscli.augmenters import AUGMENTERS
from fscli.classifiers import CLASSIFIERS
from fscli.methods import METHODS
from fscli.methods.baseline import Baseline
from fscli.runtime.graphs import WARMUP_STEPS
from tests.simulated_device import DeviceError, simulate_device

ON_DEVICE = {"device": "mps"}
SMALL = {"widths": "4,4,4,4", "epochs": WARMUP_STEPS + 1, "validations": 1, "val_episodes": 2}
FEW_ITERATIONS = {"steps": 2, "inner_steps": 1, "solver_steps": 2, "passes": 1}


@pytest.fixture(autouse=True)
def device(monkeypatch, data, features):
    with simulate_device(monkeypatch) as mode:
        yield mode


@pytest.fixture(autouse=True)
def one_step_an_epoch(monkeypatch):
    for sampler in ("Shuffled", "Episodic"):
        monkeypatch.setattr(f"fscli.images.batches.{sampler}.count_steps", lambda *arguments: 1)


def shorten(component):
    return {name: v for name, v in FEW_ITERATIONS.items() if name in component.Settings.names()}


@pytest.mark.parametrize("name", METHODS.get_builtin_files())
def test_every_method_trains_extracts_and_scores(data, name):
    model = fscli.pretrain(data, method=name, **SMALL | shorten(METHODS.load(name)) | ON_DEVICE)
    features = fscli.extract_features(model, **ON_DEVICE)
    evaluation = model.provenance.model.evaluation
    settings = shorten(CLASSIFIERS.load(evaluation["classifier"]))
    (result,) = fscli.eval_episodes(features, episodes=2, **settings | ON_DEVICE)
    provenance = result.provenance
    stages = provenance.model, provenance.extraction, provenance.evaluation
    assert [stage.device for stage in stages] == ["mps"] * 3


@pytest.mark.parametrize("name", AUGMENTERS.get_builtin_files())
def test_every_generator_gives_the_result_of_the_cpu(features, name, tmp_path):
    def evaluate(device):
        options = {"device": device, "workdir": tmp_path / device}
        settings = shorten(AUGMENTERS.load(name))
        augmented = fscli.augment(features, method=name, per_image=2, **settings | options)
        (result,) = fscli.eval_episodes(augmented, episodes=4, generated_weight=0.5, **options)
        return result.summary["accuracy"]

    assert evaluate("mps") == pytest.approx(evaluate("cpu"), abs=1)


@pytest.mark.parametrize("name", [n for n in CLASSIFIERS.get_builtin_files() if n != "head"])
def test_every_classifier_gives_the_result_of_the_cpu(features, name, tmp_path):
    def evaluate(device):
        settings = {"episodes": 3, "shots": 2, "transform": "power+center+whiten+l2"}
        settings |= shorten(CLASSIFIERS.load(name)) | {"workdir": tmp_path / device}
        (result,) = fscli.eval_episodes(features, classifier=name, device=device, **settings)
        return result.summary["accuracy"]

    assert evaluate("mps") == pytest.approx(evaluate("cpu"), abs=1)


class MissingMove(Baseline):
    def forward(self, batch):
        logits = self.classifier(self.backbone(batch.images))
        return {"loss": F.cross_entropy(logits + torch.zeros(logits.shape[1]), batch.labels)}


class ReadsValue(Baseline):
    def forward(self, batch):
        loss = super().forward(batch)["loss"]
        return {"loss": loss / max(1, loss.item())}


class ConvertsToNumpy(Baseline):
    def extract_features(self, images):
        return {"features": torch.from_numpy(self.backbone(images).numpy())}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (MissingMove, "both the device and the host"),
        (ReadsValue, "item sync"),
        (ConvertsToNumpy, "NumPy"),
    ],
)
def test_a_planted_fault_is_caught(data, method, message):
    with pytest.raises(DeviceError, match=message):
        fscli.pretrain(data, method=method, **SMALL | ON_DEVICE)
