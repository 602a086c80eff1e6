"""Batched augmentation and views, against torchvision applied to one image at a time."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as TF

from fscli.errors import UsageError
from fscli.images.augment import Augmentation, resample_crops
from fscli.images.views import Views
from tests.conftest import DEVICES

NO_AUGMENTATION = {"crop": "none", "flip": False, "jitter": 0}


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def repeat_image(image, count):
    return image.expand(count, -1, -1, -1).clone()


def find_matches(images, candidates):
    """The number of the one candidate that each image equals."""
    errors = (images[:, None] - torch.stack(candidates)).abs().amax(dim=(2, 3, 4))
    assert ((errors < 1e-5).sum(dim=1) == 1).all()
    return errors.argmin(dim=1)


def test_no_augmentation_changes_nothing():
    images = torch.rand(3, 3, 8, 8)
    assert torch.equal(Augmentation(**NO_AUGMENTATION)(images.clone()), images)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("crop", "mode"), [("padded", "constant"), ("reflected", "symmetric")])
def test_each_image_gets_its_own_padded_crop_and_flip(device, crop, mode):
    image = torch.rand(3, 8, 8)
    padded = TF.pad(image, [1], padding_mode=mode)
    crops = [TF.crop(padded, *corner, 8, 8) for corner in itertools.product(range(3), repeat=2)]
    augmented = Augmentation(crop=crop, jitter=0)(repeat_image(image, 1800).to(device)).cpu()
    counts = find_matches(augmented, crops + [TF.horizontal_flip(c) for c in crops]).bincount()
    assert len(counts) == 18
    assert 65 < counts.min() <= counts.max() < 135


def test_resample_crops_matches_resized_crop():
    images, boxes = torch.rand(2, 3, 16, 16), [(2, 4, 8, 10), (5, 0, 11, 6)]
    top, left, height, width = torch.tensor(boxes).T / 16
    extent = torch.stack([width, height], dim=1)
    ours = resample_crops(images, 2 * torch.stack([left, top], dim=1) + extent - 1, extent, 14)
    for result, image, box in zip(ours, images, boxes, strict=True):
        oracle = TF.resized_crop(image, *box, size=[14, 14], antialias=False)
        # At its edge a window blends with the pixels beyond, which a crop has lost.
        torch.testing.assert_close(result[:, 1:-1, 1:-1], oracle[:, 1:-1, 1:-1])


def test_a_shrunk_crop_shows_what_a_resized_one_does():
    ramp = torch.linspace(0, 1, 48).expand(48, 48)
    images, crops = repeat_image(torch.stack([ramp, ramp.T, ramp]), 20), {}
    for crop in ("resized", "shrunk"):
        torch.manual_seed(0)
        crops[crop] = Augmentation(crop=crop, jitter=0)(images)
    expected = TF.resize(crops["resized"], [32, 32], antialias=False)
    torch.testing.assert_close(crops["shrunk"], expected, rtol=0, atol=0.005)


def test_resized_crops_are_distributed_much_as_torchvisions():
    side, count = 64, 1500
    ramp = ((torch.arange(side) + 0.5) / side).expand(side, side)
    positions = Augmentation(**NO_AUGMENTATION | {"crop": "resized"})(
        repeat_image(torch.stack([ramp, ramp.T, ramp]), count)
    )
    width, height = 2 * (positions[:, :2, 48, 48] - positions[:, :2, 16, 16]).T
    x, y = positions[:, :2, 31:33, 31:33].mean(dim=(2, 3)).T
    assert (x - width / 2).min() > -1e-4
    assert (y + height / 2).max() < 1 + 1e-4
    assert 3 / 4 - 1e-3 < (width / height).min() < (width / height).max() < 4 / 3 + 1e-3
    assert 0.08 - 1e-3 < (width * height).min() < 0.09

    crop, blank = v2.RandomResizedCrop(8), torch.empty(3, 1000, 1000)
    boxes = [crop.make_params([blank]) for _ in range(count)]
    top, left, box_height, box_width = (
        np.array([box[key] for box in boxes]) / 1000 for key in ("top", "left", "height", "width")
    )
    pairs = [(width * height, box_width * box_height), (width / height, box_width / box_height)]
    pairs += [(x, left + box_width / 2), (y, top + box_height / 2)]
    # torchvision draws again when a crop overhangs, and we cut it to fit, so ours run larger.
    assert max(ks_2samp(ours, theirs).statistic for ours, theirs in pairs) < 0.15


def test_jitter_is_torchvisions_with_three_factors_for_each_image():
    images = torch.rand(20, 3, 8, 8)
    torch.manual_seed(1)
    ours = Augmentation(**NO_AUGMENTATION | {"jitter": 0.4})(images.clone())
    torch.manual_seed(1)
    factors = torch.empty(3, 20).uniform_(0.6, 1.4).T.tolist()
    for result, image, (brightness, contrast, saturation) in zip(
        ours, images, factors, strict=True
    ):
        image = TF.adjust_contrast(TF.adjust_brightness(image, brightness), contrast)
        torch.testing.assert_close(
            result, TF.adjust_saturation(image, saturation), atol=2e-4, rtol=0
        )


def test_five_crops_and_their_mirrors_are_torchvisions_ten():
    image = torch.rand(3, 16, 16)
    views = torch.cat(Views(flip=True, crops="five").others(None)(image[None]))
    crops = [TF.resize(crop, [16, 16], antialias=False) for crop in TF.ten_crop(image, [14, 14])]
    oracle = [view[:, 1:-1, 1:-1] for view in (*crops, TF.horizontal_flip(image))]
    assert sorted(find_matches(views[..., 1:-1, 1:-1], oracle).tolist()) == list(range(11))


def test_training_views_follow_the_crop_that_the_model_was_trained_with():
    images, views = torch.rand(2, 3, 32, 32), Views(crops="training")

    def others(crop):
        return views.others({"crop": crop, "padding": 0.125})(images)

    padded = TF.pad(images, [3], padding_mode="symmetric")
    shifted = [TF.crop(padded, corner, corner, 32, 32) for corner in (0, 6)]
    torch.testing.assert_close(others("reflected"), shifted)
    torch.testing.assert_close(others("shrunk"), [TF.resize(images, [21, 21])])
    assert (len(others("resized")), others("none")) == (5, [])
    with pytest.raises(UsageError, match="needs a model from"):
        views.others(None)
