"""Our own recipe: the most accurate Conv4 that we found for its training time.

It is Baseline++ with settings that were chosen on validation classes; docs/results.md has the
reason for each. The channels are moved from the first blocks, where they cost the most time, to
the last, whose root mean square is the feature. Muon trains it, and extraction averages several
views. On large images a fixed whitening of patches replaces the first block.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor

from fscli.backbones._interface import Backbone
from fscli.methods._layers import CosineLinear
from fscli.methods.baseline_plus_plus import BaselinePlusPlus
from fscli.settings import Added, Values

MEAN_MOMENTUM = 0.1
MIN_PATCHED_SIZE = 48
SHAPE_SETTINGS = ("widths", "pools")
PATCHES_PER_SIDE, MIN_PATCH_SIZE, MAX_PATCH_SIZE = 28, 3, 32
MIN_IMAGES_FOR_LARGE_BATCH = 4096


class CenteredCosineLinear(CosineLinear):
    """Subtracts the batch's mean feature first, or outside training a running mean.

    Pooled ReLU features are positive, so their cosines span a narrow range unless centered.
    """

    running_mean: Tensor

    def __init__(self, inputs: int, classes: int, scale: float) -> None:
        super().__init__(inputs, classes, scale)
        self.register_buffer("running_mean", torch.zeros(inputs))

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) == 1:
            return super().forward(input - self.running_mean)
        mean = input.mean(dim=0)
        self.running_mean.lerp_(mean.detach(), MEAN_MOMENTUM)
        return super().forward(input - mean)


class Best(BaselinePlusPlus):
    defaults = {
        "epochs": 50,
        "batch_size": 64,
        "optimizer": "muon",
        "lr": 0.03,
        "weight_decay": 0.1,
        "schedule": "linear",
        "warmup": 0.03,
        "validations": 5,
        "min_area": 0.12,
        "jitter": 0.2,
    }
    backbone_defaults = {
        "conv4": {"widths": (24, 48, 96, 160), "head": "rms", "crop": "reflected"},
    }
    # With few images, a weaker decay lets the network fit the base classes at the others' cost.
    small_data_defaults = {"conv4": {"weight_decay": 0.3, "epochs": 30}}
    crops = "reflected", "shrunk"
    averages_views = True
    evaluation = {"classifier": "prototype", "transform": "auto"}
    augmenter = "rectifier"

    class Settings(BaselinePlusPlus.Settings):
        center_features: Annotated[bool, Added(False)] = False
        """Subtract the batch's mean feature before the cosine head."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        if settings.center_features:
            self.classifier = CenteredCosineLinear(backbone.dimensions, classes, settings.scale)

    @classmethod
    def get_size_defaults(
        cls, backbone: str, image_size: int, image_count: int, request: Mapping[str, Any]
    ) -> Values:
        """A request that gives the blocks' shape keeps the learned first block."""
        gives_shape = any(name.removeprefix("backbone.") in SHAPE_SETTINGS for name in request)
        if backbone != "conv4" or image_size < MIN_PATCHED_SIZE or gives_shape:
            return {}
        patch_size = round(image_size / PATCHES_PER_SIDE)
        return {
            "patch_size": min(max(MIN_PATCH_SIZE, patch_size), MAX_PATCH_SIZE),
            "widths": (32, 64, 128, 384),
            "center_features": True,
            "epochs": 40,
            "batch_size": 128 if image_count >= MIN_IMAGES_FOR_LARGE_BATCH else 64,
        }
