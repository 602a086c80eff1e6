"""What a saved model needs for inference, apart from the heads that only train it.

Shapes: B batch, E episodes, W ways, K shots, Q queries in an episode, D features.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.config.component import Component
from fscli.errors import UsageError
from fscli.features.format import Fields

INFERENCE_METHODS = ("extract_features", "score", "get_generator")


class FeatureExtractor(Component, nn.Module):
    """A backbone. A method that overrides nothing here is saved as a plain one."""

    head_input = "features"
    """The field of `extract_features` that `score` takes."""
    transductive = False
    """Whether `score` uses an episode's queries together."""

    def __init__(self, backbone: Backbone, settings: Any = None) -> None:
        super().__init__()
        self.backbone, self.settings = backbone, settings

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def extract_features(self, images: Tensor) -> Fields:
        """What is stored for each of the images [B, 3, H, W]: `features` [B, D], and any more."""
        return {"features": self.backbone(images)}

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        """A learned head: [E, W, K, ...] and [E, Q, ...] to scores [E, Q, W]."""
        raise UsageError("This model has no head of its own. Choose another --classifier.")

    def get_generator(self) -> nn.Module | None:
        """A feature generator that was trained with the backbone, for an augmenter to use."""
        return None

    def is_plain(self) -> bool:
        """Whether inference needs only the backbone, and so none of the method's code."""
        own = type(self)
        return all(getattr(own, n) is getattr(FeatureExtractor, n) for n in INFERENCE_METHODS)
