"""A linear layer in 8-bit integers, on the oneDNN kernels that ship with torch for x86.

Weights have one scale per output channel. Activations are quantized at run time with one range
per token, so there is no calibration set and no image affects another.
"""

import platform

import torch
from torch import Tensor, nn

MIN_RANGE = 1e-12
POINTWISE = ([1, 1], [0, 0], [1, 1], 1)
"""Stride, padding, dilation and groups. On AVX2 this convolution beats the matrix product."""


def is_int8_supported() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
    return is_x86 and has_avx2 and torch.backends.mkldnn.is_available()


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The int8 weights [out, in] and their scales [out], for an even number of inputs.

    Without VNNI, the kernel adds adjacent uint8 × int8 products in saturating int16. Bounding the
    sum of each adjacent pair of weights by 128 prevents that, and keeps more than 7 bits would.
    """
    pair_sums = weight[:, 0::2] + weight[:, 1::2]
    bounds = torch.maximum(weight.abs().amax(dim=1), pair_sums.abs().amax(dim=1))
    scales = bounds.clamp_min(MIN_RANGE) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


class Int8Linear(nn.Module):
    """Replaces an `nn.Linear` for inference on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.scales = quantize_weight(linear.weight.detach())
        self.packed_weight = torch.ops.onednn.qconv_prepack(
            weight[:, :, None, None], self.scales, 1.0, 0, *POINTWISE, None
        )
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self.row_sums = weight.sum(dim=1) * self.scales
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        """With x = low + step · q for each token, W x + b = step · W q + low · W 1 + b."""
        tokens = inputs.reshape(-1, inputs.shape[-1])
        low = tokens.amin(dim=1, keepdim=True)
        step = (tokens.amax(dim=1, keepdim=True) - low).clamp_min_(MIN_RANGE) / 255
        # The conversion truncates, and is vectorized only by way of int32.
        levels = (tokens - (low - step / 2)).mul_(1 / step).to(torch.int32).to(torch.uint8)
        products = torch.ops.onednn.qconv_pointwise(
            *(levels[None, :, None].permute(0, 3, 1, 2), 1.0, 0),
            *(self.packed_weight, self.scales, self.zero_points, None, *POINTWISE),
            *(1.0, 0, torch.float32),
            *("none", [], ""),
        ).permute(0, 2, 3, 1)[0, :, 0]
        outputs = products.mul_(step).addcmul_(low, self.row_sums).add_(self.bias)
        return outputs.view(*inputs.shape[:-1], -1)
