"""The methods through the stages. tests/checks holds each one to its contracts."""

import json

import h5py
import numpy as np
import pytest
import torch

import fscli
from fscli.backbones import BACKBONES
from fscli.config.resolver import Request
from fscli.methods import METHODS
from fscli.methods._interface import load_method
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.training.plan import resolve_training
from fscli.training.stepper import Stepper
from tests.conftest import DEVICES

SMALL = {"epochs": 2, "val_episodes": 2, "widths": "8,8,8,8", "precision": "fp32"}
OTHER_VARIANTS = [
    {"method": "mfgn", "targets": "fresh"},
    {"method": "maml", "first_order": True, "inner_steps": 1},
    {"method": "matchingnet", "context": True},
]
# `check-component` trains every method on the CPU. These cover each kind of stored head input.
CPU_METHODS = ("baseline", "vtl", "deepemd", "metairnet-fusion", "maml")
CLI_CASES = [
    *(({"method": name} | load_method(name).check_settings, "cpu") for name in CPU_METHODS),
    *(
        pytest.param(variant, "cuda", marks=pytest.mark.cuda)
        for variant in [*({"method": name} for name in METHODS.names()), *OTHER_VARIANTS]
    ),
]


def format_id(value):
    return "-".join(map(str, value.values())) if isinstance(value, dict) else value


def format_set_flags(values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


@pytest.mark.parametrize(("variant", "device"), CLI_CASES, ids=format_id)
def test_the_same_commands_serve_every_method(cli, data, variant, device):
    settings = SMALL | variant | ({"precision": "bf16", "epochs": 8} if device == "cuda" else {})
    model = cli("pretrain", data, "--device", device, *format_set_flags(settings))
    assert "graph" not in model.err, "the step must be capturable"
    features = cli("extract-features", "-", "--device", device, stdin=model.out)
    arguments = ("--shots", "1,3", "--episodes", 4, "--device", device, "--json")
    results = cli("eval-episodes", "-", *arguments, stdin=features.out).records

    classifier = load_method(variant["method"]).evaluation["classifier"]
    assert [(r["classifier"], r["shots"]) for r in results] == [(classifier, 1), (classifier, 3)]
    history = [json.loads(line) for line in (model.paths[0] / "history.jsonl").open()]
    assert [line["epoch"] for line in history] == list(range(1, settings["epochs"] + 1))
    assert history[0]["loss"] != history[-1]["loss"]
    assert 0 <= history[-1]["val_accuracy"] <= 100
    with h5py.File(features.paths[0] / "features.h5") as file:
        assert set(file) == {"base", "val", "novel"}
        assert file["novel/features"].dtype == np.float32
        assert len(file["novel/features"]) == len(file["novel/image_ids"]) == 5 * 21


class Interruption(BaseException):
    pass


@pytest.mark.parametrize("variant", OTHER_VARIANTS, ids=format_id)
def test_a_run_resumed_mid_epoch_gives_the_same_bytes(data, tmp_path, monkeypatch, variant):
    settings = SMALL | variant | {"device": "cpu", "epochs": 3, "validations": 2}
    step, calls, failing_call = Stepper.__call__, [0], [None]

    def count_steps(*arguments):
        calls[0] += 1
        if calls[0] == failing_call[0]:
            raise Interruption
        step(*arguments)

    monkeypatch.setattr(Stepper, "__call__", count_steps)
    uninterrupted = fscli.pretrain(data, workdir=tmp_path / "uninterrupted", **settings)
    total = calls[0]
    calls[0], failing_call[0] = 0, total - 1
    monkeypatch.setenv("FSCLI_CHECKPOINT_SECONDS", "0")
    with pytest.raises(Interruption):
        fscli.pretrain(data, **settings)
    resumed = fscli.pretrain(data, **settings)
    assert resumed.manifest["files"] == uninterrupted.manifest["files"]
    assert calls[0] == total + 1, "only the step that was cut off is taken again"


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["mfgn", "vtl", "protonet", "best"])
def test_a_replayed_graph_trains_as_eager_steps_do(data, tmp_path, monkeypatch, method):
    def train_and_get_losses(graphs):
        monkeypatch.setenv("FSCLI_CUDA_GRAPHS", graphs)
        settings = SMALL | {"method": method, "epochs": 6, "lr": 1e-3, "device": "cuda"}
        model = fscli.pretrain(data, workdir=tmp_path / graphs, **settings)
        return [json.loads(line)["loss"] for line in model.file("history.jsonl").open()]

    np.testing.assert_allclose(train_and_get_losses("1"), train_and_get_losses("0"), rtol=0.02)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("backbone", "method"), [("resnet12", "mfgn"), ("resnet18", "mfgn"), ("resnet12", "best")]
)
def test_resnets_train_and_give_640_features(data, backbone, method, device):
    settings = {"method": method, "epochs": 1, "batch_size": 40, "validations": 0}
    settings |= {"depth": 1} if method == "mfgn" else {}
    model = fscli.pretrain(data, backbone=backbone, device=device, **settings)
    method = open_model(model, Runtime.choose(device)).extractor
    assert method.backbone(torch.rand(2, 3, 16, 16, device=device)).shape == (2, 640)
    assert json.loads(model.file("history.jsonl").read_text())["loss"] < 50, "it is diverging"
    assert model.summary["parameters"] == {"resnet12": 12_424_320, "resnet18": 26_254_080}[backbone]


def test_no_two_groups_of_settings_share_a_name():
    for method in METHODS.names():
        for backbone in BACKBONES.names():
            request = Request.collect("pretrain", None, {"method": method, "backbone": backbone})
            names = resolve_training(request).values.keys()
            assert not [name for name in names if "." in name]
            cls = load_method(method)
            assert (cls.defaults | cls.backbone_defaults.get(backbone, {})).keys() <= names


def test_an_episodic_method_starts_from_a_model(cli, data, model):
    settings = format_set_flags({"epochs": 1, "lr": 1e-9, "validations": 0})
    (tuned,) = cli("pretrain", data, "--method", "protonet", "--init", model, *settings).paths
    again = fscli.pretrain(data, method="protonet", init=model, epochs=1, lr=1e-9, validations=0)
    assert again.path == tuned
    runtime = Runtime.choose("cpu")
    before, after = (open_model(m, runtime).extractor.backbone for m in (model, tuned))
    assert after.settings == before.settings
    torch.testing.assert_close(after.layers[3][0].weight, before.layers[3][0].weight)
