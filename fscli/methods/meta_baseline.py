"""Meta-Baseline (Chen et al. 2021, Exploring Simple Meta-Learning for Few-Shot Learning).

A backbone that was trained by cross-entropy is fine-tuned on episodes, in which a query's logit is
its cosine to the class mean times a learned τ. The backbone is that of `--init`, or else of a
`baseline` trained first. Departures: one model serves every shot count, batch norm is not frozen,
and the schedule is a cosine.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, EpisodicMethod


class MetaBaseline(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {
        "init": "baseline",
        "epochs": 20,
        "batch_size": 4,
        "shots": 1,
        "optimizer": "sgd",
        "weight_decay": 5e-4,
    }
    evaluation = {"classifier": "prototype", "transform": "none"}

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.tau = nn.Parameter(torch.tensor(10.0))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        return self.tau * F.normalize(query, dim=-1) @ F.normalize(support.mean(dim=2), dim=-1).mT
