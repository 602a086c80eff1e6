"""The shapes and heads of the built-in backbones."""

import pytest
import torch
import torch.nn.functional as F
from scipy.fft import dctn

from fscli.backbones._interface import load_backbone
from fscli.backbones._patch_whitening import PatchWhitening, make_dct_filters
from fscli.errors import UsageError
from fscli.images.preprocess import Preprocessing


def build_backbone(name, size=16, **settings):
    backbone = load_backbone(name)
    return backbone(backbone.Settings(**settings), Preprocessing(size=size))


@pytest.mark.parametrize("name", ["resnet12", "resnet18"])
def test_a_resnet_halves_the_map_four_times_at_any_widths(name):
    assert build_backbone(name, size=32, widths="4,4,6,6").map_shape == (6, 2, 2)


def test_the_max_head_is_global_max_pooling():
    backbone, images = build_backbone("conv4", head="max"), torch.rand(2, 3, 16, 16)
    assert torch.equal(backbone(images), F.adaptive_max_pool2d(backbone.maps(images), 1).flatten(1))


def test_dct_filters_are_an_orthonormal_basis_that_starts_with_low_luminance_frequencies():
    filters, patch = make_dct_filters(4).flatten(1), torch.rand(3, 4, 4)
    torch.testing.assert_close(filters @ filters.T, torch.eye(48))
    luminance = torch.from_numpy(dctn(patch.numpy(), norm="ortho"))[0]
    expected = luminance[[0, 0, 1, 0, 1, 2], [0, 1, 0, 2, 1, 0]]
    torch.testing.assert_close(filters[:6] @ patch.flatten(), expected)


def test_patch_whitening_keeps_both_signs_of_unit_variance_coefficients():
    torch.manual_seed(0)
    positive, negative = PatchWhitening(2, 24)(3 * torch.randn(64, 3, 16, 16) + 1).chunk(2, dim=1)
    assert torch.minimum(positive, negative).eq(0).all()
    coefficients = (positive - negative).transpose(0, 1).flatten(1)
    torch.testing.assert_close(coefficients.cov(), torch.eye(12), rtol=0, atol=0.06)


def test_patch_size_replaces_the_first_block_and_its_pooling():
    backbone = build_backbone("conv4", size=64, patch_size=4, widths="32,4,4,6")
    assert backbone.map_shape == (6, 4, 4)
    assert not list(backbone.layers[0].parameters())
    with pytest.raises(UsageError, match="at most 24; it is 64"):
        build_backbone("conv4", patch_size=2)
    with pytest.raises(UsageError, match="--size 32 or more"):
        build_backbone("conv4", patch_size=8)
