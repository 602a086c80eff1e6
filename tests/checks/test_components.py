"""Every built-in component passes its contracts, and each contract fails on a planted fault."""

import pytest
import torch

import fscli
from fscli.augmenters.noise import Noise
from fscli.checks import components
from fscli.checks.generated_data import prepare_textures
from fscli.classifiers.prototype import Prototype
from fscli.methods.baseline import Baseline
from fscli.methods.relationnet import RelationNet

# The ResNets are too slow for this. tests/methods trains them.
BUILT_IN = [
    pytest.param(registry, name, id=f"{registry.noun}-{name}")
    for registry in components.REGISTRIES
    for name in registry.get_builtin_files()
    if name not in ("head", "pretrained") and "resnet" not in name
]


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    return prepare_textures(tmp_path_factory.mktemp("textures"))


@pytest.fixture(autouse=True)
def share_textures(textures, monkeypatch):
    monkeypatch.setattr(components, "prepare_textures", lambda directory: textures)


def list_failures(cls):
    outcomes = fscli.check_component(cls)
    assert len(outcomes) == 4
    return {o.name.rpartition(": ")[2]: o.detail for o in outcomes if not o.passed}


@pytest.mark.parametrize(("registry", "name"), BUILT_IN)
def test_a_built_in_component_passes(registry, name):
    assert list_failures(registry.load(name)) == {}


class TrainsOnlyItsHead(Baseline):
    def forward(self, batch):
        logits = self.classifier(self.backbone(batch.images).detach())
        return {"loss": torch.nn.functional.cross_entropy(logits, batch.labels)}


class CountsInPython(Baseline):
    count = 0

    def forward(self, batch):
        self.count += 1
        return {"loss": super().forward(batch)["loss"] * (1 + 1 / self.count)}


class SharesQueries(RelationNet):
    def score(self, support, query):
        scores = super().score(support, query)
        return scores - scores.mean(dim=1, keepdim=True)


class CentersQueries(Prototype):
    def score(self, state, query):
        return super().score(state, query - 0.5 * query.mean(dim=1, keepdim=True))


class IgnoresWeights(fscli.Classifier):
    def fit(self, episodes):
        members = torch.nn.functional.one_hot(episodes.labels).mT.float()
        return {"weight": torch.nn.functional.normalize(members @ episodes.support, dim=-1)}


class KeepsStateInPython(Noise):
    shift = 0

    def fit(self, source):
        super().fit(source)
        self.shift = 0.1

    def generate(self, images, count):
        return super().generate(images, count) + self.shift


class UsesOtherImages(Noise):
    def generate(self, images, count):
        return super().generate(images, count) + images["features"].mean(dim=0)


@pytest.mark.parametrize(
    ("cls", "contract"),
    [
        (TrainsOnlyItsHead, "learning"),
        (CountsInPython, "resume"),
        (SharesQueries, "independence"),
        (CentersQueries, "independence"),
        (IgnoresWeights, "weights"),
        (KeepsStateInPython, "resume"),
        (UsesOtherImages, "independence"),
    ],
)
def test_a_planted_fault_fails_its_contract(cls, contract):
    assert list(list_failures(cls)) == [contract]


def test_the_command_names_the_failing_line_and_exits_with_one(cli, tmp_path):
    source = (
        "import fscli\nclass Mine(fscli.Classifier):\n    def fit(self, e):\n        return 1 / 0"
    )
    (tmp_path / "mine.py").write_text(source)
    outcome = cli("check-component", f"{tmp_path}/mine.py:Mine", code=1)
    assert "ZeroDivisionError at" in outcome.out and "mine.py:4" in outcome.out
    assert "4 of 4 checks failed" in outcome.err
    assert "Did you mean 'protonet'" in cli("check-component", "protonett", code=2).err
