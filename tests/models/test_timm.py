import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps

import fscli
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.store.artifacts import Artifact
from tests.conftest import DEVICES, QUICK, write_classes
from tests.timm_models import VIT, write_timm

RESNET = {"name": "test_resnet", "arguments": {}}
SWIN = {
    "name": "swin_tiny_patch4_window7_224",
    "arguments": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2},
}
EXACT = {"precision": "fp32", "device": "cpu"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_timm(tmp_path_factory.mktemp("timm") / "tiny")


@pytest.fixture
def originals(tmp_path):
    """Wide and tall images, with detail that an 8 px store loses."""
    rng = np.random.default_rng(0)
    for number, size in enumerate([(90, 60), (61, 97), (75, 75), (120, 50)]):
        path = tmp_path / "originals" / f"class{number // 2}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize(size).save(path)
    return tmp_path / "originals"


@torch.no_grad()
def as_timm_does(directory, images, size=32, **arguments):
    model = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0, **arguments)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    transform = timm.data.create_transform(**config)
    paths = sorted(images.glob("*/*"))
    return model.eval()(torch.stack([transform(Image.open(path)) for path in paths]))


def error_of(features, oracle):
    """Relative to how much the images' features differ from one another."""
    ours = FeatureSet(features).splits["novel"].features
    return float((ours - oracle).norm() / (oracle - oracle.mean(dim=0)).norm())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "kind",
    [
        {"crop_pct": 1.0},
        {"crop_pct": 0.875, "interpolation": "bilinear"},
        {"crop_pct": 0.9, "crop_mode": "squash"},
        RESNET,
    ],
)
def test_features_are_timms_own_from_the_originals(tmp_path, originals, kind, device):
    directory, data = write_timm(tmp_path / "model", **kind), fscli.prepare_data(originals, size=8)
    features = fscli.extract_features(directory, data=data, precision="fp32", device=device)
    assert error_of(features, as_timm_does(directory, originals)) < 0.01
    assert (features.settings["size"], features.settings["pixels"]) == (32, "originals")


@pytest.mark.parametrize(("kind", "arguments"), [({}, {"img_size": 48}), (RESNET, {})])
def test_another_resolution(tmp_path, originals, kind, arguments):
    directory, data = write_timm(tmp_path / "model", **kind), fscli.prepare_data(originals, size=8)
    features = fscli.extract_features(directory, data=data, size=48, **EXACT)
    assert error_of(features, as_timm_does(directory, originals, 48, **arguments)) < 0.01


def test_a_jpeg_is_decoded_finely_enough(tiny, originals):
    for path in list(originals.glob("*/*.png")):
        Image.open(path).resize((400, 260)).save(path.with_suffix(".jpg"), quality=95)
        path.unlink()
    features = fscli.extract_features(tiny, data=fscli.prepare_data(originals, size=8), **EXACT)
    assert error_of(features, as_timm_does(tiny, originals)) < 0.06


def test_without_the_originals_the_store_is_used_and_marked(cli, tiny, originals):
    data = fscli.prepare_data(originals, size=8)
    sharp = cli("extract-features", tiny, "--data", data).paths
    shutil.rmtree(originals)
    outcome = cli("extract-features", tiny, "--data", data, "--json")
    assert "original files are not available" in outcome.err
    assert Artifact.open(outcome.records[0]["path"]).settings["pixels"] == "resized store"
    assert outcome.records[0]["path"] != str(sharp[0])


def test_a_name_is_loaded_through_timm(cli, tmp_path, originals, monkeypatch):
    directory, create = write_timm(tmp_path / "model", **RESNET), timm.create_model
    hub = {"test_resnet.r160_in1k": f"local-dir:{directory}"}
    oracle = as_timm_does(directory, originals, size=160)
    monkeypatch.setattr(timm, "create_model", lambda name, **more: create(hub[name], **more))
    fscli.prepare_data(originals, size=8)
    (path,) = cli("extract-features", "timm/test_resnet.r160_in1k", "--precision=fp32").paths
    assert "originals-by-test_resnet.r160_in1k" in path.name
    assert error_of(Artifact.open(path), oracle) < 0.01


def test_identity_follows_the_weights_and_not_the_directory(tmp_path, tiny, originals):
    data = fscli.prepare_data(originals, size=8)
    directories = (
        tiny,
        shutil.copytree(tiny, tmp_path / "copy"),
        write_timm(tmp_path / "tiny", seed=1),
    )
    first, copied, other = (
        fscli.extract_features(directory, data=data).path for directory in directories
    )
    assert first == copied != other


def test_results_from_outside_weights_are_marked(cli, tiny, data):
    features = cli("extract-features", tiny, "--data", data).out
    augmented = cli("augment", "-", "--set", "steps=2", stdin=features).out
    (result,) = cli("eval-episodes", "-", "--episodes", 4, "--json", stdin=augmented).records
    assert Artifact.open(result["path"]).provenance.model.outside_weights
    assert "outside" in cli("report").out.lower()


@pytest.mark.parametrize(
    ("kind", "method"), [({}, "mfgn"), (RESNET, "protonet"), (SWIN, "baseline")]
)
def test_pretrain_starts_from_timm_and_then_needs_it_no_more(tmp_path, data, kind, method):
    directory, runtime = write_timm(tmp_path / "model", **kind), Runtime.choose("cpu", "fp32")
    model = fscli.pretrain(data, backbone=str(directory), method=method, lr=1e-9, **QUICK)
    start = open_model(directory, runtime, 16).extractor.backbone
    shutil.rmtree(directory)
    trained = open_model(model, runtime).extractor.backbone
    assert (trained.preprocessing.size, trained.preprocessing.mean) == (16, (0.4, 0.5, 0.6))
    torch.testing.assert_close(dict(trained.named_parameters()), dict(start.named_parameters()))
    assert fscli.extract_features(model).provenance.model.outside_weights


def test_a_model_evaluates_on_other_data_of_another_size(cli, tmp_path, model):
    source = write_classes(tmp_path / "other", classes=5, images=4, size=24, seed=1)
    features = fscli.extract_features(model, data=fscli.prepare_data(source), **EXACT)
    paths = sorted(source.glob("*/*"))
    pixels = np.stack([Image.open(path).resize((16, 16)) for path in paths])
    backbone = open_model(model, Runtime.choose("cpu", "fp32")).extractor.backbone
    assert error_of(features, backbone(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)) < 1e-3
    (result,) = cli("eval-episodes", features, "--queries", 3, "--episodes", 20, "--json").records
    provenance = Artifact.open(result["path"]).provenance
    assert (provenance.model.data.name, provenance.data.name) == ("toy", "other")
    assert result["accuracy"] > 60
    assert not Artifact.open(result["path"]).provenance.model.outside_weights


def test_flip_averages_with_the_mirrored_image(tmp_path, originals):
    directory = write_timm(tmp_path / "model", crop_pct=1.0, crop_mode="squash")
    data, plain = fscli.prepare_data(originals, size=8), as_timm_does(directory, originals)
    features = fscli.extract_features(directory, data=data, flip=True, **EXACT)
    for path in originals.glob("*/*"):
        ImageOps.mirror(Image.open(path)).save(path)
    assert error_of(features, (plain + as_timm_does(directory, originals)) / 2) < 0.01


def test_the_default_method_tunes_a_timm_model_gently_and_at_full_size(tmp_path, tiny):
    large = fscli.prepare_data(write_classes(tmp_path / "large", images=4, size=48))
    settings = fscli.pretrain(large, backbone=tiny, **QUICK).settings
    assert [settings[name] for name in ("crop", "optimizer", "lr")] == ["reflected", "adamw", 1e-3]


def test_mistakes_name_their_cause(tmp_path, tiny, data, model, workdir):
    def refused(message, source, **settings):
        with pytest.raises(UsageError, match=message):
            fscli.extract_features(source, data=data, **settings)

    refused("Did you mean 'resnet18.a1_in1k'", "timm/resnet18.a1_in1")
    refused("Only outside weights take a size", model, size=32)
    coarse = write_timm(tmp_path / "coarse", arguments=VIT | {"patch_size": 16})
    refused("any size that you set", coarse, size=12)
    refused("cannot take RGB images", write_timm(tmp_path / "grey", "test_resnet", {"in_chans": 1}))
    directory = shutil.copytree(tiny, tmp_path / "broken")
    (directory / "model.safetensors").write_bytes(b"cut short")
    refused("Cannot load the timm model", directory)
    for text in ("{", json.dumps({"model_type": "dinov2"})):
        (directory / "config.json").write_text(text)
        refused("is not timm's", directory)
    with pytest.raises(UsageError, match="--backbone timm/"):
        fscli.pretrain(data, backbone="pretrained")
    assert not list(workdir.glob("*/*/manifest.json"))
