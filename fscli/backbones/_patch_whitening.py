"""A first block that has nothing to learn, and so needs no backward pass.

The principal components of small patches of natural images are close to the discrete cosine
transform (DCT) of their luminance and two color differences. Scaling each coefficient to unit
variance therefore nearly whitens the patches, without a pass over the data.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.errors import UsageError

COLOR_AXES = ((1, 1, 1), (1, 0, -1), (1, -2, 1))
CHROMA_FREQUENCY_OFFSET = 2
"""A color difference varies about as much as luminance does at this much higher a frequency."""
VARIANCE_FLOOR = 5e-4
"""It keeps coefficients that hold only noise from being amplified."""


class PatchWhitening(nn.Module):
    """The positive and negative parts of the leading coefficients of non-overlapping patches."""

    filters: Tensor

    def __init__(self, patch_size: int, channels: int) -> None:
        super().__init__()
        if channels % 2 or channels > 6 * patch_size**2:
            raise UsageError(
                f"patch_size={patch_size} needs the first of widths to be even and at most "
                f"{6 * patch_size**2}; it is {channels}."
            )
        self.register_buffer("filters", make_dct_filters(patch_size)[: channels // 2].clone())
        self.norm = nn.BatchNorm2d(channels // 2, eps=VARIANCE_FLOOR, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        coefficients = self.norm(F.conv2d(images, self.filters, stride=self.filters.shape[-1]))
        return torch.cat([coefficients, -coefficients], dim=1).relu_()


def make_dct_filters(size: int) -> Tensor:
    """An orthonormal basis [3 size², 3, size, size], by decreasing variance in natural images."""
    indices = torch.arange(size)
    cosines = F.normalize((math.pi / size * indices[:, None] * (indices + 0.5)).cos())
    colors = F.normalize(torch.tensor(COLOR_AXES, dtype=torch.float32))
    keys = sorted(
        itertools.product(range(3), range(size), range(size)),
        key=lambda key: key[1] + key[2] + (CHROMA_FREQUENCY_OFFSET if key[0] else 0),
    )
    filters = [colors[c, :, None, None] * cosines[v].outer(cosines[u]) for c, v, u in keys]
    return torch.stack(filters)
