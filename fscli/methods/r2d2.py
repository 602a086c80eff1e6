"""R2D2 (Bertinetto et al. 2019, Meta-learning with differentiable closed-form solvers).

The backbone is trained through a ridge regression that is solved in each episode. The penalty and
the scale of the logits are learned. Departures: there is no bias column, and Conv4 has 64 channels
where the paper's network has 96 to 512, and 23 times the parameters.
"""

import math

import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import fit_ridge
from fscli.methods._interface import EpisodeSettings, EpisodicMethod
from fscli.methods._layers import make_episodes


class R2d2(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"ways": 20, "shots": 5, "queries": 7, "lr": 5e-3}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.log_penalty = nn.Parameter(torch.tensor(math.log(50)))
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        weight = fit_ridge(make_episodes(support, query), self.log_penalty.exp())
        return self.log_scale.exp() * (query @ weight.mT)
