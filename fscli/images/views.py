"""The views of an image whose features are averaged with its own."""

from collections.abc import Callable
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from fscli.errors import UsageError
from fscli.images.augment import PADDING_MODES, SHRUNK_SCALE, resample_crops
from fscli.settings import Options, Values

CROP_SCALE = 0.875
SHIFT_FRACTION = 0.75
"""As a fraction of the largest shift in training."""

OtherViews = Callable[[Tensor], list[Tensor]]


class Views(Options):
    flip: bool = False
    """Average with the mirrored image. For `best` the default follows its training."""
    crops: Literal["none", "five", "training"] = "none"
    """Average also over five crops, or views like those of training: the default for `best`."""

    def others(self, training: Values | None) -> OtherViews:
        """What makes every view but the image itself, for a model with these training settings."""
        if self.crops == "training" and not training:
            raise UsageError("crops=training needs a model from `fscli pretrain`. Use crops=five.")
        settings = training or {}
        kind = settings["crop"] if self.crops == "training" else self.crops

        def views(images: Tensor) -> list[Tensor]:
            crops = _make_crops(images, kind, settings.get("padding", 0))
            return crops + [view.flip(-1) for view in (images, *crops) if self.flip]

        return views


def _make_crops(images: Tensor, kind: str, padding: float) -> list[Tensor]:
    side, full_extent = images.shape[-1], images.new_ones(images.shape[0], 2)
    if kind in PADDING_MODES:
        shift = round(SHIFT_FRACTION * padding * side) * (2 / side)
        return [
            resample_crops(
                images, sign * shift * full_extent, full_extent, side, PADDING_MODES[kind]
            )
            for sign in (-1, 1)
        ]
    if kind == "shrunk":
        return [F.interpolate(images, round(SHRUNK_SCALE * side), mode="bilinear", antialias=True)]
    if kind == "none":
        return []
    extent = CROP_SCALE * full_extent
    corners = images.new_tensor([(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])
    return [resample_crops(images, corner * (1 - extent), extent, side) for corner in corners]
