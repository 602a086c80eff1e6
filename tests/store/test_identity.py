"""What changes an artifact's identity, what does not, and `--force`."""

import json
from typing import Annotated

import pytest

import fscli
from fscli.backbones.conv4 import Conv4
from fscli.classifiers.prototype import Prototype
from fscli.errors import UsageError
from fscli.methods.baseline import Baseline
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.settings import Added, Options
from fscli.store.artifacts import Artifact
from tests.conftest import QUICK

TINY = QUICK | {"method": "baseline", "widths": "4,4,4,4", "validations": 0}


def test_a_higher_revision_is_a_new_artifact(features, monkeypatch):
    (first,) = fscli.eval_episodes(features, episodes=4)
    monkeypatch.setattr(Prototype, "revision", 2, raising=False)
    (second,) = fscli.eval_episodes(features, episodes=4)
    assert second.path != first.path
    assert second.provenance.evaluation.code["classifier"] == {"Prototype": 2}


def test_an_added_setting_changes_no_identity_at_its_neutral_value(data, monkeypatch):
    class Settings(Options):
        smoothing: Annotated[float, Added(0.0)] = 0.1

    before = fscli.pretrain(data, **TINY)
    monkeypatch.setattr(Baseline, "Settings", Settings)
    assert fscli.pretrain(data, smoothing=0, **TINY).path == before.path
    assert fscli.pretrain(data, **TINY).path != before.path
    stored = open_model(before, Runtime.choose("cpu"), training_heads=True)
    assert stored.extractor.settings.smoothing == 0


def test_a_stored_model_never_takes_a_current_default(model, monkeypatch):
    class Settings(Conv4.Settings):
        activation: str = "gelu"

    monkeypatch.setattr(Conv4, "Settings", Settings)
    with pytest.raises(UsageError, match=r"backbone conv4 do not match its code, in: activation"):
        fscli.extract_features(model)


def test_force_makes_a_new_artifact_that_supersedes_the_old(cli, features):
    command = ("eval-episodes", features, "--episodes", 4)
    (old,), (new,) = cli(*command).paths, cli(*command, "--force").paths
    assert old != new and Artifact.open(old).digest == Artifact.open(new).digest
    assert cli(*command).paths == [new]
    assert [record["path"] for record in json.loads(cli("report", "--format", "json").out)] == [
        str(new)
    ]
    assert Artifact.open(cli(*command, "--force").paths[0]).attempt == 3


def test_provenance_holds_the_whole_lineage_without_its_artifacts(data, model, tmp_path):
    tuned = fscli.pretrain(data, method="baseline", init=model, precision="fp32", **QUICK)
    augmented = fscli.augment(fscli.extract_features(tuned), method="noise")
    (result,) = fscli.eval_episodes(augmented, classifier="prototype", episodes=4)
    provenance = Artifact.open(result.path.rename(tmp_path / "alone")).provenance
    lineage = provenance.model.list_lineage()
    assert [(m.method, m.digest) for m in lineage] == [
        ("baseline", tuned.digest),
        ("mfgn", model.digest),
    ]
    assert {m.data.digest for m in lineage} == {provenance.data.digest} == {data.digest}
    assert (lineage[0].device, lineage[0].precision) == ("cpu", "fp32")
    assert provenance.augmentation.settings["method"] == "noise"
