"""Prototypical Networks (Snell, Swersky and Zemel 2017).

A query's logit is minus its squared distance to the class mean. Departures: the distance is divided
by the number of features and has a learned scale, so that wide features do not saturate the
softmax, and one model serves every shot count.
"""

import math

import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import compute_squared_distances
from fscli.methods._interface import EpisodeSettings, EpisodicMethod


class ProtoNet(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"ways": 20, "shots": 5, "queries": 5}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}
    evaluation = {"classifier": "euclidean", "transform": "none"}

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.log_scale = nn.Parameter(torch.tensor(math.log(16)))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        prototypes = support.mean(dim=2)
        distances = compute_squared_distances(query, prototypes)
        return -self.log_scale.exp() / query.shape[-1] * distances
