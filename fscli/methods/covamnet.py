"""CovaMNet (Li et al. 2019, Distribution Consistency based Covariance Metric Networks).

A class is the covariance Σ of its local descriptors. Each centered descriptor q of a query scores
qᵀ Σ q, and one learned filter weighs the positions. Departures: Conv4 keeps its plain ReLU, and
batch norm and dropout stay on throughout training. The filter starts as a mean, and has no bias,
which would be the same for every class. A sum of squares needs no leaky ReLU after it.
"""

import math

import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, LocalMethod, to_descriptors


class CovaMNet(LocalMethod):
    defaults = LocalMethod.defaults | {"shots": 1}
    backbone_defaults = {"conv4": {"pools": 2}}

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        positions = math.prod(backbone.map_shape[1:])
        self.dropout = nn.Dropout(0.5)
        self.filter = nn.Parameter(torch.full((positions,), 0.1 / positions))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        supports, queries = to_descriptors(support).flatten(2, 3), to_descriptors(query)
        supports = supports - supports.mean(dim=2, keepdim=True)  # [E, W, K L, C]
        queries = queries - queries.mean(dim=2, keepdim=True)  # [E, Q, L, C]
        covariances = supports.mT @ supports / max(supports.shape[2] - 1, 1)
        flat = queries.flatten(1, 2)
        forms = [((flat @ sigma) * flat).sum(dim=-1) for sigma in covariances.unbind(1)]
        similarities = torch.stack(forms, dim=-1).unflatten(1, queries.shape[1:3])  # [E, Q, L, W]
        return self.dropout(similarities).mT @ self.filter
