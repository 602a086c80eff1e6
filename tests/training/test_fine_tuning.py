"""Training from outside weights, and the mistakes that a training run explains."""

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch import nn

import fscli
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.training.validation import Validation
from tests.conftest import QUICK, write_classes
from tests.timm_models import write_timm


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return write_timm(tmp_path_factory.mktemp("timm") / "resnet", "test_resnet", {})


def read_layers(source):
    return open_model(source, Runtime.choose("cpu", "fp32")).extractor.backbone.layers.state_dict()


def script_validations(monkeypatch, *accuracies):
    remaining = iter(accuracies)
    monkeypatch.setattr(Validation, "__call__", lambda self, method: next(remaining))


@pytest.mark.parametrize("method", ["mfgn", "vtl"])
def test_a_start_that_validates_best_is_kept_with_its_trained_heads(
    data, resnet, monkeypatch, method
):
    script_validations(monkeypatch, 70.0, 60.0, 65.0)
    model = fscli.pretrain(data, backbone=resnet, method=method, **QUICK | {"epochs": 2})
    assert (model.summary["epoch"], model.summary["val_accuracy"]) == (0, 70)
    torch.testing.assert_close(read_layers(model), read_layers(resnet), rtol=0, atol=0)


def test_a_kept_start_gives_the_frozen_features_at_the_models_own_size(
    resnet, tmp_path, monkeypatch
):
    data = fscli.prepare_data(write_classes(tmp_path / "photos", images=4, size=96))
    script_validations(monkeypatch, 70.0, 60.0)
    model = fscli.pretrain(data, backbone=resnet, method="baseline", **QUICK)
    assert (data.summary["size"], model.settings["size"]) == (84, 32)
    options = {"data": data, "precision": "fp32", "device": "cpu"}
    tuned, frozen = (fscli.extract_features(source, **options) for source in (model, resnet))
    torch.testing.assert_close(*(FeatureSet(x).splits["val"].features for x in (tuned, frozen)))


def test_the_backbone_moves_slowly_and_its_statistics_not_at_all(data, resnet, monkeypatch):
    script_validations(monkeypatch, 70.0, 75.0)
    model = fscli.pretrain(data, backbone=resnet, method="baseline", **QUICK)
    start, tuned = read_layers(resnet), read_layers(model)
    changes = {name: float((tuned[name] - start[name]).abs().max()) for name in start}
    assert model.summary["epoch"] == 1
    assert max(change for name, change in changes.items() if "running" in name) == 0
    step_limit = model.settings["lr"] * model.settings["backbone_lr_factor"]
    assert 0 < max(changes.values()) < 5 * step_limit


def test_rfs_learns_from_a_teacher_on_the_same_outside_weights(data, resnet):
    student = fscli.pretrain(data, backbone=resnet, method="rfs", **QUICK)
    lineage = student.provenance.model.list_lineage()
    assert [model.method for model in lineage] == ["rfs", "baseline", "frozen"]
    teacher = student.input("init")
    assert fscli.pretrain(data, backbone=resnet, init=teacher, method="rfs", **QUICK) == student


def test_init_is_never_discarded(data, resnet, model, tmp_path):
    with pytest.raises(UsageError, match="is a conv4, not a"):
        fscli.pretrain(data, backbone=resnet, init=model, **QUICK)
    with pytest.raises(UsageError, match="both give weights"):
        fscli.pretrain(data, backbone=resnet, init="timm/resnet18", **QUICK)


def test_a_strided_convolution_of_one_position_runs_in_fp32(resnet):
    """In bf16 its gradient is not finite on some CPUs."""
    backbone = open_model(resnet, Runtime.choose("cpu", "bf16")).extractor.backbone
    layer = next(m for m in backbone.modules() if isinstance(m, nn.Conv2d) and m.stride == (2, 2))
    maps = torch.randn(2, layer.in_channels, 1, 1)
    expected = nn.functional.conv2d(maps, layer.weight, None, 2, layer.padding)
    with backbone.autocast():
        assert torch.equal(layer(maps), expected)
        assert layer(maps.expand(-1, -1, 2, 2)).dtype == torch.bfloat16


def test_a_model_with_shared_weights_is_saved(data):
    class Tied(fscli.Backbone):
        def __init__(self, settings, preprocessing):
            layer = nn.Conv2d(3, 3, 1)
            super().__init__(settings, preprocessing, nn.Sequential(layer, nn.ReLU(), layer))

    layers = read_layers(fscli.pretrain(data, backbone=Tied, method="baseline", **QUICK))
    assert torch.equal(layers["0.weight"], layers["2.weight"])


def test_batch_sizes_at_both_extremes(cli, data):
    command = ("pretrain", data, "--method", "vtl", "--epochs", 1, "--set", "widths=4,4,4,4")
    assert "Use --batch-size 2 or more" in cli(*command, "--batch-size", 1, code=2).err
    assert "Using batch_size=168" in cli(*command, "--batch-size", 60_000).err


@pytest.mark.parametrize(("precision", "advises_fp32"), [("fp32", False), ("bf16", True)])
def test_advice_on_divergence_can_be_followed(cli, data, monkeypatch, precision, advises_fp32):
    def overflow(extractor, images):
        return {"features": torch.full((len(images), 4), torch.inf)}

    monkeypatch.setattr(fscli.FeatureExtractor, "extract_features", overflow)
    words = f"--method baseline --epochs 1 --set widths=4,4,4,4 --precision {precision}".split()
    error = cli("pretrain", data, *words, code=1).err
    assert "--set lr=0.005" in error and "--transform" not in error
    assert ("--precision fp32" in error) == advises_fp32


def test_holdout_keeps_images_out_of_training(cli, data):
    words = ("--method", "baseline", "--epochs", 1, "--set", "holdout=0.33")
    assert "on 112 images of 8 classes" in cli("pretrain", data, *words).err


def test_tensorboard_gets_every_epoch(data, workdir):
    settings = QUICK | {"epochs": 2, "widths": "4,4,4,4", "method": "baseline"}
    model = fscli.pretrain(data, tensorboard=True, **settings)
    (file,) = (workdir / "tensorboard" / model.path.name).iterdir()
    events = LegacyEventFileLoader(str(file)).Load()
    points = {(v.tag, e.step): v.simple_value for e in events for v in e.summary.value}
    assert set(points) == {(tag, epoch) for tag in ("loss", "val_accuracy") for epoch in (1, 2)}
    kept = points["val_accuracy", model.summary["epoch"]]
    assert kept == pytest.approx(model.summary["val_accuracy"])
