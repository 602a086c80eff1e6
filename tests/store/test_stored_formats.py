"""Every release must open `workspace-v1` and `workspace-v2`. Never make either again."""

import shutil

import h5py
import numpy as np
import pytest

import fscli
from fscli.store.artifacts import Artifact
from fscli.store.workspace import Workspace
from tests.conftest import ROOT
from tests.stage_commands import each_stage

ON_CPU = ("--device", "cpu")


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def old(tmp_path, version):
    """An artifact of each kind. New ones go to another workspace, so that none is merely reused."""
    workspace = Workspace(shutil.copytree(ROOT / f"tests/workspace-v{version}", tmp_path / "old"))
    standard = (a for a in workspace.artifacts() if "meta-dataset" not in a.label)
    return {artifact.kind: artifact for artifact in standard}


def arrays(path, *names):
    with h5py.File(path) as file:
        return np.concatenate([file[name][:].ravel() for name in names])


@each_stage
def test_it_opens_verifies_and_finds_its_inputs(cli, old, kind, version):
    assert (old[kind].kind, old[kind].manifest["format_version"]) == (kind, version)
    shown = cli("show", old[kind]).out
    assert f"data: {old['data']}" in shown and "gone or changed" not in shown


def test_the_data_trains_a_model(cli, old):
    (model,) = cli("pretrain", old["data"], "--epochs", 1, "--batch-size", 8, *ON_CPU).paths
    assert Artifact.open(model).input("data") == old["data"]


def test_the_model_gives_the_same_features(cli, old):
    (new,) = cli("extract-features", old["model"], "--precision", "fp32", *ON_CPU).paths
    names = ("base/features", "val/features", "novel/features", "novel/labels")
    pair = (arrays(directory / "features.h5", *names) for directory in (new, old["features"].path))
    np.testing.assert_allclose(*pair, atol=1e-4)


def test_the_features_give_the_same_generated_ones(cli, old):
    (new,) = cli("augment", old["features"], *ON_CPU).paths
    directories = (new, old["augmented"].path)
    pair = (arrays(directory / "generated.h5", "novel/generated") for directory in directories)
    np.testing.assert_allclose(*pair, atol=1e-4)


def test_the_augmented_features_give_the_same_result(cli, old):
    settings = ("--queries", 5, "--episodes", 20, "--generated-weight", "equal", *ON_CPU)
    (new,) = cli("eval-episodes", old["augmented"], *settings).paths
    names = ("support", "query", "predictions")
    pair = (arrays(directory / "episodes.h5", *names) for directory in (new, old["result"].path))
    np.testing.assert_array_equal(*pair)


def test_the_result_is_reported(cli, old):
    assert f"{old['result'].summary['accuracy']:.2f}" in cli("report", old["result"]).out


@pytest.mark.parametrize("version", [1])
def test_calls_whose_results_are_unchanged_keep_their_identities(old):
    """The digits are those that fscli 0.3.0 gives, so its artifacts are reused."""
    made = [
        fscli.pretrain(old["data"], method="mfgn", epochs=1, batch_size=8),
        fscli.extract_features(old["model"]),
        fscli.augment(old["features"], method="dc"),
    ]
    assert [a.manifest["id"][:10] for a in made] == ["c5c2330365", "934dc3529c", "30469e771a"]


@pytest.mark.parametrize("alone", [False, True])
def test_provenance_is_whole_with_or_without_the_inputs(old, tmp_path, alone):
    path = old["result"].path
    provenance = Artifact.open(path.rename(tmp_path / "alone") if alone else path).provenance
    model = provenance.model
    assert (provenance.data.name, provenance.data.digest) == ("tiny", old["data"].digest)
    assert (model.method, model.data.name, model.init) == ("mfgn", "tiny", None)
    assert model.settings == old["model"].settings and model.has_generator
    assert provenance.augmentation.settings == old["augmented"].settings
    assert provenance.count_seen_classes("base") == old["data"].summary["classes"]["base"]


@pytest.mark.parametrize("version", [2])
def test_a_result_of_variable_episodes_is_reported(cli, old, tmp_path):
    (result,) = map(Artifact.open, (tmp_path / "old").glob("results/*meta-dataset*"))
    assert f"{result.summary['accuracy']:.2f}" in cli("report", result).out


@pytest.mark.parametrize("version", [2])
def test_the_predictor_gives_the_same_answers(old):
    images = list(np.load(old["data"].file("images.npy"))[::40])
    answers = fscli.fit(old["predictor"], device="cpu").predict(images)
    assert [a.label for a in answers] == ["class0-00", "class0-01", "class0-02", "class0-02"]
    assert [a.confidence for a in answers] == pytest.approx([0.828, 0.9932, 1, 1], abs=0.01)
