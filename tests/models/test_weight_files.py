"""State dicts in other projects' layouts, against plain networks that have those layouts."""

import argparse
import json
import os
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import fscli
from fscli.errors import UsageError
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from tests.conftest import QUICK

IMAGENET, MINI, CIFAR = 0.485, 120.39586422 / 255, 0.5071
CONV4_WIDTHS = [(3, 64), (64, 64), (64, 64), (64, 64)]


def make_named(**modules):
    return nn.Sequential(OrderedDict(modules))


def make_conv_block(inputs, outputs, pool=True):
    layers = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    return nn.Sequential(*layers, *([nn.MaxPool2d(2)] if pool else []))


class WideBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        for number, width in enumerate((inputs, outputs, outputs), start=1):
            self.add_module(f"conv{number}", nn.Conv2d(width, outputs, 3, padding=1, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        shortcut = nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if inputs != outputs else None

    def forward(self, x):
        y = F.leaky_relu(self.bn2(self.conv2(F.leaky_relu(self.bn1(self.conv1(x)), 0.1))), 0.1)
        y = self.bn3(self.conv3(y))
        if self.downsample is None:
            return F.leaky_relu(y + x, 0.1)
        return F.max_pool2d(F.leaky_relu(y + self.downsample(x), 0.1), 2)


def make_wide_resnet(counts=(1, 1, 1, 1)):
    widths = (3, 64, 160, 320, 640)
    stages = {
        f"layer{i + 1}": nn.Sequential(
            *(WideBlock(widths[i + (j > 0)], widths[i + 1]) for j in range(n))
        )
        for i, n in enumerate(counts)
    }
    return make_named(**stages, pool=nn.AdaptiveAvgPool2d(1))


def make_torchvision(plain_stem=False):
    network = torchvision.models.resnet18()
    network.fc = nn.Identity()
    if plain_stem:
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return network


def make_closer_look_conv4():
    blocks = (make_conv_block(*widths) for widths in CONV4_WIDTHS)
    named = (make_named(C=b[0], BN=b[1], relu=b[2], pool=b[3]) for b in blocks)
    return make_named(feature=make_named(trunk=nn.Sequential(*named)))


def rename_as_closer_look(state):
    trunk = {"conv1": "0", "bn1": "1"}
    trunk |= {f"layer{i // 2 + 1}.{i % 2}": str(4 + i) for i in range(8)}
    parts = {".conv": ".C", ".bn": ".BN", "downsample.0": "shortcut", "downsample.1": "BNshortcut"}
    renamed = {}
    for key, value in state.items():
        prefix = next(prefix for prefix in trunk if key.startswith(prefix))
        key = trunk[prefix] + key.removeprefix(prefix)
        for old, new in parts.items():
            key = key.replace(old, new)
        renamed[f"feature.trunk.{key}"] = value
    return {"epoch": 399, "state": renamed}


def make_rfs_conv4():
    blocks = {f"layer{i + 1}": make_conv_block(*w, pool=i < 3) for i, w in enumerate(CONV4_WIDTHS)}
    return make_named(**blocks, pool=nn.AdaptiveAvgPool2d(1))


def make_feat_conv4():
    blocks = nn.Sequential(*(make_conv_block(*widths) for widths in CONV4_WIDTHS))
    return make_named(encoder=make_named(encoder=blocks, pool=nn.AdaptiveMaxPool2d(1)))


def save_as_rfs(state):
    state = {f"module.{key}": value for key, value in state.items()}
    options = argparse.Namespace(dataset="miniImageNet")
    return {"opt": options, "model": state | {"module.classifier.bias": torch.zeros(64)}}


def save_as_feat(state):
    return {"params": state | {"slf_attn.fc.bias": torch.zeros(64)}}


PEERS = {
    "rfs-conv4": (make_rfs_conv4, lambda state: {"model": state}, CIFAR),
    "rfs-resnet12": (make_wide_resnet, save_as_rfs, MINI),
    "rfs-resnet18": (lambda: make_wide_resnet((1, 1, 2, 2)), save_as_rfs, MINI),
    "closer-look-conv4": (make_closer_look_conv4, lambda state: {"state": state}, IMAGENET),
    "closer-look-resnet18": (make_torchvision, rename_as_closer_look, IMAGENET),
    "feat-conv4": (make_feat_conv4, save_as_feat, IMAGENET),
    "feat-resnet12": (lambda: make_named(encoder=make_wide_resnet()), save_as_feat, MINI),
    "feat-resnet18": (lambda: make_named(encoder=make_torchvision(True)), save_as_feat, IMAGENET),
    "torchvision": (make_torchvision, dict, IMAGENET),
}


def load_backbone(path, size=32):
    return open_model(path, Runtime.choose("cpu", "fp32"), size).extractor.backbone


@pytest.mark.parametrize("peer", PEERS)
@torch.no_grad()
def test_features_equal_the_peers_own(tmp_path, peer):
    make_network, wrap, red_mean = PEERS[peer]
    torch.manual_seed(0)
    network, images = make_network(), torch.rand(2, 3, 32, 32)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                values.add_(0.1 * torch.rand_like(values))
    torch.save(wrap(network.state_dict()), tmp_path / "weights.pth")
    backbone = load_backbone(tmp_path / "weights.pth")
    assert backbone.preprocessing.mean[0] == pytest.approx(red_mean)
    expected = network.eval()((images - backbone.mean) / backbone.std).flatten(1)
    torch.testing.assert_close(backbone(images), expected, rtol=1e-3, atol=1e-4)


@pytest.fixture
def conv4(tmp_path):
    torch.save(make_rfs_conv4().state_dict(), tmp_path / "conv4.pt")
    return tmp_path / "conv4.pt"


def test_the_stages_take_a_file_and_state_its_preprocessing(cli, data, conv4):
    assert "Give --size 32" in cli("extract-features", conv4, "--data", data, code=2).err
    conv4.with_suffix(".pt.json").write_text(json.dumps({"size": 16, "mean": [0.1, 0.2, 0.3]}))
    outcome = cli("extract-features", conv4, "--data", data)
    assert "as RFS Conv4" in outcome.err and '"mean": [0.1, 0.2, 0.3]' in outcome.err
    model = fscli.pretrain(data, init=conv4, method="baseline", **QUICK).provenance.model
    assert model.outside_weights and model.init.method == "frozen"
    assert model.settings["backbone"] == "conv4" and model.settings["freeze_batch_norm"]


def test_a_mismatch_names_the_keys_and_shapes(conv4):
    state = torch.load(conv4) | {"layer2.0.weight": torch.zeros(96, 64, 3, 3)}
    del state["layer4.1.running_var"]
    torch.save(state, conv4)
    message = (
        r"layer2.0.weight has the shape \[96, 64, 3, 3\], expected \[64, 64, 3, 3\].*running_var"
    )
    with pytest.raises(UsageError, match=message):
        load_backbone(conv4)
    torch.save({"stem.weight": torch.zeros(1)}, conv4)
    with pytest.raises(UsageError, match=r"\(stem.weight\) are in no known layout"):
        load_backbone(conv4)


def test_a_file_never_runs_code(conv4, tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesDirectory()}, conv4)
    for _ in ("pickled call", "truncated file"):
        with pytest.raises(UsageError, match="only running its code could load"):
            load_backbone(conv4)
        conv4.write_bytes(conv4.read_bytes()[:100])
    assert not (tmp_path / "ran").exists()
