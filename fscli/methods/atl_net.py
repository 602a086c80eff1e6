"""ATL-Net (Dong et al. 2020, Learning Task-aware Local Representations for Few-shot Learning).

DN4 with a learned threshold in place of k. M holds the cosines between a query's descriptors and
those of the whole support set, and R the same after a learned transform g. The attention A is a
steep sigmoid of R minus each query descriptor's threshold, normalized over all classes, and a class
scores its sum of A ⊙ M. The equations are those of the authors' code, which corrects the paper's
eqs. 4 and 7. Departures: Conv4 keeps its plain ReLU, g normalizes the support and the queries in
one batch, and one model serves every shot count.

Shapes: E episodes, W ways, K shots, Q queries, L positions, C channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, LocalMethod, to_descriptors
from fscli.methods._layers import map_chunks
from fscli.settings import Proportion

STEEPNESS, SCALE, SLOPE = 50, 30, 0.2


class AtlNet(LocalMethod):
    defaults = LocalMethod.defaults | {"shots": 1}
    backbone_defaults = {"conv4": {"pools": 2}}

    class Settings(EpisodeSettings):
        threshold_min: Proportion = 0.3
        """The lowest threshold on R. The authors use 0.4 at 5 shots."""
        threshold_range: Proportion = 0.5
        """How far above that a threshold can be. The authors use 0.6 at 5 shots."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        channels = backbone.map_shape[0]
        hidden = max(1, channels // 16)
        self.g = nn.Sequential(
            nn.Linear(channels, channels, bias=False), nn.BatchNorm1d(channels), nn.LeakyReLU(SLOPE)
        )
        self.threshold = nn.Sequential(
            nn.Linear(channels, hidden), nn.LeakyReLU(SLOPE), nn.Linear(hidden, 1), nn.Sigmoid()
        )

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        supports = to_descriptors(support).flatten(1, 3)  # [E, W K L, C]
        queries = to_descriptors(query).flatten(1, 2)  # [E, Q L, C]
        rows = torch.cat([supports, queries], dim=1)
        transformed = self.g(rows.flatten(0, 1)).view_as(rows)
        both = F.normalize(torch.stack([rows, transformed], dim=2), dim=-1)
        s, g_s = both[:, : supports.shape[1]].unbind(2)
        low, span = self.settings.threshold_min, self.settings.threshold_range

        def score_chunk(chunk: Tensor) -> Tensor:
            q, g_q = chunk.unbind(2)
            v = low + span * self.threshold(g_q)
            a = torch.baddbmm(v, g_q, g_s.mT, beta=-STEEPNESS, alpha=STEEPNESS).sigmoid_()
            sums = (a * (q @ s.mT)).unflatten(2, (support.shape[1], -1)).sum(dim=3)
            return sums / a.sum(dim=2, keepdim=True).clamp_min(1e-12)

        scores = map_chunks(score_chunk, both[:, supports.shape[1] :], supports.shape[1])
        return SCALE * scores.unflatten(1, (query.shape[1], -1)).mean(dim=2)
