import numpy as np
import pytest
import timm
import torch
from PIL import Image

from fscli.backbones.pretrained import Pretrained
from fscli.images.preprocess import Preprocessing
from tests.timm_models import write_timm


@pytest.mark.parametrize("crop_pct", [0.875, 1.0, 1.15])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_timm_model_gets_the_pixels_of_its_published_transform(tmp_path, crop_mode, crop_pct):
    directory = write_timm(tmp_path / "model", crop_mode=crop_mode, crop_pct=crop_pct)
    backbone = Pretrained.fetch(str(directory))
    config = timm.data.resolve_model_data_config(backbone.layers.network)
    assert (config["crop_mode"], config["crop_pct"]) == (crop_mode, crop_pct)
    for shape in [(50, 37), (37, 61), (9, 12)]:
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
        pixels = torch.from_numpy(backbone.preprocessing.fit(image)).permute(2, 0, 1) / 255
        expected = timm.data.create_transform(**config)(image)
        torch.testing.assert_close(backbone.normalize(pixels[None])[0], expected)


@pytest.mark.parametrize("border", [False, True])
def test_a_long_strip_gives_its_middle(border):
    strip = Image.new("RGB", (400_000, 2), "red")
    strip.paste("blue", (199_000, 0, 201_000, 2))
    pixels = Preprocessing(size=224, squash=False, border=border).fit(strip)
    assert (pixels == (0, 0, 255)).all(axis=2).any()
    assert not (pixels == (255, 0, 0)).all(axis=2).any()


@pytest.mark.parametrize("border", [False, True])
def test_without_crop_keeps_the_corners(border):
    image = Image.new("RGB", (120, 40))
    image.paste("red", (0, 0, 8, 8))
    cropping = Preprocessing(size=32, squash=False, border=border, centre=0.7)
    assert (
        cropping.fit(image)[..., 0].max() < 200 < cropping.without_crop().fit(image)[..., 0].max()
    )


def test_the_border_setting_is_absent_from_the_identity_of_other_models():
    assert "border" not in Preprocessing(size=8).values()
    assert Preprocessing(size=8, border=True).values()["border"]
