"""The choices that the default method makes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as TF

import fscli
from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.images.augment import to_float
from fscli.images.store import ImageStore
from fscli.methods.best import CenteredCosineLinear
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.stages.pretrain import resolve_settings
from fscli.store.artifacts import Artifact
from fscli.training.plan import resolve_training
from tests.conftest import QUICK, write_classes
from tests.small_methods import build


def test_best_pools_by_root_mean_square_within_its_budget_of_parameters():
    backbone, images = build("best").backbone, torch.rand(2, 3, 16, 16)
    norms = torch.linalg.matrix_norm(backbone.maps(images))
    assert_close(backbone(images), norms / 2, rtol=0, atol=2e-3)
    assert sum(parameter.numel() for parameter in backbone.parameters()) <= 200_000


@pytest.mark.parametrize("flip", [True, False])
def test_best_averages_the_views_that_it_was_trained_with(cli, data, flip):
    model = fscli.pretrain(data, flip=flip, **QUICK)

    def extracted(*words):
        (path,) = cli("extract-features", model, "--precision", "fp32", *words).paths
        return FeatureSet(Artifact.open(path)).splits["base"].features

    backbone = open_model(model, Runtime.choose("cpu", "fp32")).extractor.backbone
    images = to_float(torch.from_numpy(ImageStore(data).pixels[:4]))
    padded = TF.pad(images, [2], padding_mode="symmetric")
    views = [images, padded[..., :16, :16], padded[..., 4:, 4:]]
    views += [view.flip(-1) for view in views if flip]
    mean = torch.stack([backbone(view) for view in views]).mean(0)
    assert_close(extracted()[:4], mean, rtol=0, atol=2e-3)
    alone = extracted("--crops", "none", "--set", "flip=false")
    assert_close(alone[:4], backbone(images), rtol=0, atol=2e-3)


def test_crops_are_shrunk_only_for_a_network_that_takes_any_size(data, tmp_path):
    large = fscli.prepare_data(write_classes(tmp_path / "large", images=4, size=48))

    def crop(images, **settings):
        return resolve_settings(Request.collect("pretrain", None, settings), images).values["crop"]

    assert crop(large) == crop(data) == "reflected"
    assert crop(large, backbone="resnet12") == "shrunk"
    assert crop(large, backbone="resnet12", head="flatten") == "resized"
    assert crop(large, method="mfgn") == "padded"
    shrunk = fscli.pretrain(large, method="mfgn", crop="shrunk", **QUICK)
    assert shrunk.settings["crop"] == "shrunk"
    for images, settings in [(data, {}), (large, {"method": "vtl", "head": "average"})]:
        with pytest.raises(UsageError, match="crop=shrunk needs"):
            crop(images, crop="shrunk", **settings)


def test_best_decays_a_conv4_harder_on_few_images(data, monkeypatch):
    store = ImageStore(data)

    def decay(given=(), **choices):
        request = Request.collect("pretrain", None, dict(given) | choices)
        return resolve_settings(request, data).values["weight_decay"]

    assert (decay(), decay({"weight_decay": 0.05}), decay(backbone="resnet12")) == (0.3, 0.05, 0.1)
    monkeypatch.setattr("fscli.training.plan.SMALL_DATA", len(store.splits["base"].labels))
    assert decay() == 0.1


def test_the_centered_head_uses_the_batch_mean_in_training_and_its_running_mean_afterwards():
    torch.manual_seed(0)
    head, features = CenteredCosineLinear(6, 3, scale=10), torch.rand(8, 6) + 5
    expected = 10 * F.cosine_similarity((features - features.mean(0))[:, None], head.weight, dim=2)
    for _ in range(150):
        assert_close(head(features), expected)
    assert_close(head.eval()(features[:2]), expected[:2], rtol=0, atol=1e-3)


def test_the_first_block_follows_the_image_size_unless_the_blocks_are_given():
    def resolve(size, **settings):
        request = Request.collect("pretrain", None, settings)
        values = resolve_training(request, size, np.arange(6000) % 64).values
        return values["patch_size"], values["widths"][-1]

    assert [resolve(size) for size in (32, 48, 84, 224)] == [(0, 160), (3, 384), (3, 384), (8, 384)]
    assert resolve(84, widths="64,64,64,64") == (0, 64)
    assert resolve(84, pools=4) == (0, 160)


@pytest.mark.parametrize("method", ["maml", "mtl", "rfs"])
def test_other_methods_start_from_a_model_with_patch_whitening(data, method):
    settings = {"patch_size": 2, "widths": "24,4,4,4", "center_features": True, "validations": 0}
    parent = fscli.pretrain(data, **QUICK | settings)
    child = fscli.pretrain(data, method=method, init=parent, epochs=1, validations=0)
    assert child.settings["patch_size"] == 2
