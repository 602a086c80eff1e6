"""ANIL (Raghu et al. 2020, Rapid Learning or Feature Reuse?).

MAML whose inner loop adapts only the linear head, so each image's feature is computed once. The
outer gradient is second-order. Departures: the head starts at zero, and at test time batch norm
uses its running statistics, so that no query affects another.
"""

from pydantic import Field
from torch import Tensor

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, EpisodicMethod
from fscli.methods._layers import make_meta_head, score_with_adapted_head, slice_head


class Anil(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"batch_size": 4, "shots": 1}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}
    check_settings = {"inner_steps": 2, "inner_lr": 0.4}

    class Settings(EpisodeSettings):
        inner_steps: int = Field(5, ge=1, le=1000)
        """Gradient steps that fit the head to the support images."""
        inner_lr: float = Field(0.01, gt=0)
        """Their learning rate."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.head = make_meta_head(backbone.dimensions, settings.ways)

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        weight, bias = slice_head(self.head, support.shape[1])
        steps, lr = self.settings.inner_steps, self.settings.inner_lr
        return score_with_adapted_head(weight, bias, support, query, steps, lr, first_order=False)
