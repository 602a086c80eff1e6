import pytest
import torch
import torch.nn.functional as F

from fscli.backbones import _winograd
from fscli.backbones._winograd import Conv3x3, convolve_winograd


def convolve_directly(maps, kernels):
    return F.conv2d(maps, kernels, padding=1)


def assert_matches_direct_convolution(compute, *inputs):
    actual = compute(convolve_winograd, *(x.clone().requires_grad_() for x in inputs))
    expected = compute(convolve_directly, *(x.double().requires_grad_() for x in inputs))
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert (actual_value - expected_value).norm() < 1e-5 * expected_value.norm()


@pytest.mark.parametrize("shape", [(4, 4), (5, 5), (8, 8), (21, 21), (3, 42), (17, 16)])
def test_values_and_gradients_match_a_direct_convolution(shape):
    torch.manual_seed(0)

    def compute_gradients(convolve, maps, kernels, upstream):
        result = convolve(maps, kernels)
        return result, *torch.autograd.grad(result, (maps, kernels), upstream)

    inputs = torch.randn(3, 7, *shape), torch.randn(5, 7, 3, 3), torch.randn(3, 5, *shape)
    assert_matches_direct_convolution(compute_gradients, *inputs)


def test_second_derivatives_through_torch_func_match_a_direct_convolution():
    torch.manual_seed(0)

    def compute_second_derivatives(convolve, maps, kernels):
        def compute_loss(maps, kernels):
            return convolve(maps, kernels).square().sum()

        gradients = torch.func.grad(compute_loss, argnums=(0, 1))(maps, kernels)
        return torch.autograd.grad(sum(g.square().sum() for g in gradients), (maps, kernels))

    inputs = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    assert_matches_direct_convolution(compute_second_derivatives, *inputs)


def test_it_runs_only_for_wide_fp32_maps_and_can_be_disabled(monkeypatch):
    monkeypatch.setattr(_winograd, "convolve_winograd", lambda *_: None)

    def uses_winograd(channels):
        return Conv3x3(channels, 4)(torch.randn(8, channels, 8, 8)) is None

    assert uses_winograd(64)
    assert not uses_winograd(24)
    with torch.no_grad():
        assert uses_winograd(128)
        assert not uses_winograd(64)
    with torch.autocast("cpu", torch.bfloat16):
        assert not uses_winograd(64)
    monkeypatch.setenv("FSCLI_WINOGRAD", "0")
    assert not uses_winograd(64)
