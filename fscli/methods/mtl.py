"""MTL (Sun et al. 2019, Meta-Transfer Learning for Few-Shot Learning).

A pretrained backbone is frozen, and only a scale for each kernel and a shift for each channel are
meta-learned, with the start of a linear head that each episode fits by gradient descent. The
backbone is that of `--init`, or else of a `baseline` trained first. As in the authors' PyTorch
code, the inner steps are first-order and there is no mining of hard tasks. Departure: the shifts
are those of batch norm, since our convolutions have no bias.
"""

from collections.abc import Iterable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call

from fscli.backbones._interface import Backbone
from fscli.features.format import Fields
from fscli.methods._interface import EpisodeSettings, EpisodicMethod
from fscli.methods._layers import make_meta_head, score_with_adapted_head, slice_head


class Mtl(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"init": "baseline", "epochs": 20, "shots": 1}
    check_settings = {"inner_steps": 10, "inner_lr": 0.4}

    class Settings(EpisodeSettings):
        inner_steps: int = Field(100, ge=1, le=10_000)
        """Gradient steps that fit the head to the support images."""
        inner_lr: float = Field(0.01, gt=0)
        """Their size."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.head = make_meta_head(backbone.dimensions, settings.ways)
        for name, parameter in backbone.layers.named_parameters():
            parameter.requires_grad_(name.endswith("bias"))
        kernels = {name: w for name, w in backbone.named_parameters() if w.ndim == 4}
        self.scaled = list(kernels)
        self.scales = nn.ParameterList(torch.ones(*w.shape[:2], 1, 1) for w in kernels.values())

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        shifts = [parameter for parameter in self.backbone.parameters() if parameter.requires_grad]
        return [(self.head.parameters(), 1.0), ([*self.scales, *shifts], 0.1)]

    def extract_features(self, images: Tensor) -> Fields:
        kernels = {
            name: self.backbone.get_parameter(name) * scale
            for name, scale in zip(self.scaled, self.scales, strict=True)
        }
        return {"features": functional_call(self.backbone, kernels, images)}

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        weight, bias = slice_head(self.head, support.shape[1])
        steps, lr = self.settings.inner_steps, self.settings.inner_lr
        return score_with_adapted_head(weight, bias, support, query, steps, lr, first_order=True)
