"""Image augmentation on whole batches, with separate random samples for each image.

Images are float [B, 3, H, W] in [0, 1]. Nothing here waits for the device.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.settings import Options, Proportion

PADDING_MODES = {"padded": "zeros", "reflected": "reflection"}
SHRUNK_SCALE = 2 / 3
"""A crop enlarges what it shows. Shrinking it undoes that, and saves over half of the work."""


class Augmentation(Options):
    crop: Literal["padded", "reflected", "resized", "shrunk", "none"] = "padded"
    """A shift with black or reflected padding, or a random part at the full size or two thirds."""
    padding: Proportion = 0.125
    """The largest shift, as a fraction of the side."""
    min_area: Proportion = 0.08
    """The smallest fraction of the image that a resized crop shows."""
    flip: bool = True
    """Mirror half of the images."""
    jitter: Proportion = 0.4
    """The largest relative change of brightness, contrast and saturation."""

    def __call__(self, images: Tensor) -> Tensor:
        if self.crop != "none" or self.flip:
            images = self._crop_and_flip(images)
        return self._jitter_colors(images) if self.jitter else images

    def _crop_and_flip(self, images: Tensor) -> Tensor:
        samples = torch.rand(len(images), 5, device=images.device)
        position, area, aspect, mirror = samples.split([2, 1, 1, 1], dim=1)
        extent, center = torch.ones_like(position), torch.zeros_like(position)
        side = images.shape[-1]
        if self.crop in PADDING_MODES:
            max_shift = round(self.padding * side)
            center = ((position * (2 * max_shift + 1)).floor() - max_shift) * (2 / side)
        elif self.crop != "none":
            area = self.min_area + (1 - self.min_area) * area
            aspect = ((2 * aspect - 1) * math.log(4 / 3)).exp()
            extent = torch.cat([area * aspect, area / aspect], dim=1).sqrt().clamp(max=1)
            center = (2 * position - 1) * (1 - extent)
        if self.flip:
            extent[:, :1] *= torch.where(mirror < 0.5, -1.0, 1.0)
        if self.crop == "shrunk":
            side = round(SHRUNK_SCALE * side)
        return resample_crops(images, center, extent, side, PADDING_MODES.get(self.crop, "border"))

    def _jitter_colors(self, images: Tensor) -> Tensor:
        factors = images.new_empty(3, len(images), 1, 1, 1)
        brightness, contrast, saturation = factors.uniform_(1 - self.jitter, 1 + self.jitter)
        images = (images * brightness).clamp_(max=1)
        mean = _to_grayscale(images.mean(dim=(2, 3), keepdim=True))
        images = images.mul_(contrast).add_(mean * (1 - contrast)).clamp_(0, 1)
        gray = _to_grayscale(images).mul_(1 - saturation)
        return images.mul_(saturation).add_(gray).clamp_(0, 1)


def resample_crops(
    images: Tensor, center: Tensor, extent: Tensor, side: int, padding_mode: str = "border"
) -> Tensor:
    """One crop of each image, resized to `side` pixels.

    `center` and `extent` are [B, 2], as (x, y). The whole image has the center 0 and the extent 1,
    and a negative extent mirrors.
    """
    steps = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
    x, y = torch.addcmul(center[..., None], extent[..., None], steps).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    return F.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def _to_grayscale(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def to_float(pixels: Tensor) -> Tensor:
    """From uint8 [B, H, W, 3] as stored."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format) / 255
