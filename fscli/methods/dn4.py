"""DN4 (Li et al. 2019, Revisiting Local Descriptor based Image-to-Class Measure).

Each descriptor of a query finds its k nearest among all of a class's, and the class scores the sum
of those cosines (the paper's eq. 1). Departures: Conv4 keeps its plain ReLU, batch norm is never
frozen, and the logits have a learned scale, which does not change a prediction.

Shapes: E episodes, W ways, K shots, Q queries, L positions, C channels.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, LocalMethod, to_descriptors
from fscli.methods._layers import map_chunks


def select_candidates(values: Tensor, k: int) -> list[Tensor]:
    """A few rows of `values` [..., N, M] that include the k largest of each column.

    This is a tournament of elementwise operations, which take a fraction of the time of `topk`.
    The smaller of a pair is among the k largest only if the larger is, so at most k // 2 such are.
    """
    half = values.shape[-2] // 2
    if k == 1:
        return [values.amax(dim=-2, keepdim=True)]
    if half < k:
        return [values]
    first, second, unpaired = values.tensor_split([half, 2 * half], dim=-2)
    winners = select_candidates(torch.maximum(first, second), k)
    return [*winners, *select_candidates(torch.minimum(first, second), k // 2), unpaired]


class Dn4(LocalMethod):
    defaults = LocalMethod.defaults | {"shots": 1, "lr": 5e-3}
    backbone_defaults = {"conv4": {"pools": 2}}

    class Settings(EpisodeSettings):
        neighbours: int = Field(3, ge=1)
        """k. The paper uses 1 on fine-grained data."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.log_scale = nn.Parameter(torch.zeros(()))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        ways = support.shape[1]
        supports = F.normalize(to_descriptors(support), dim=-1).flatten(1, 3)  # [E, W K L, C]
        queries = F.normalize(to_descriptors(query), dim=-1)  # [E, Q, L, C]
        k = min(self.settings.neighbours, supports.shape[1] // ways)

        def sum_nearest(rows: Tensor) -> Tensor:
            cosines = (supports @ rows.mT).unflatten(1, (ways, -1))  # [E, W, K L, rows]
            if not cosines.requires_grad:  # The backward pass of `topk` needs only its indices.
                cosines = torch.cat(select_candidates(cosines, k), dim=2)
            return cosines.topk(k, dim=2, sorted=False).values.sum(dim=2).mT

        sums = map_chunks(sum_nearest, queries.flatten(1, 2), supports.shape[1])
        return self.log_scale.exp() * sums.unflatten(1, queries.shape[1:3]).sum(dim=2)
