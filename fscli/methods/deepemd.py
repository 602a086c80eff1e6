"""DeepEMD (Zhang et al. 2020, Few-Shot Image Classification with Differentiable EMD).

A query's local descriptors are matched to a class's by the optimal flow at the cost 1 − cosine, and
the class scores the flow-weighted cosine. A descriptor's mass is its dot product with the other
map's mean. As in the authors' default, no gradient passes through the flow. The backbone is that of
`--init`, or else of a `baseline` trained first. Departures: Sinkhorn iterations on all pairs at
once replace one linear program per pair, and a class's map is the mean of its shots, where the
paper then fine-tunes it on the support.

Shapes: E episodes, W ways, Q queries, L positions, C channels, P pairs.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.features.format import Fields
from fscli.methods._interface import EpisodeSettings, LocalMethod, to_descriptors
from fscli.methods._layers import map_chunks

SCALE, MASS_OFFSET = 12.5, 1e-3


def solve_transport(
    similarities: Tensor, supply: Tensor, demand: Tensor, epsilon: float, steps: int
) -> Tensor:
    """The flow [L, L, P] from `supply` [L, P] to `demand` [L, P] that maximizes the total
    similarity plus `epsilon` times its entropy. Pairs come last, so each operation is vectorized.
    """
    kernel = ((similarities - similarities.amax(dim=1, keepdim=True)) / epsilon).exp()
    v = demand
    for _ in range(steps):
        u = supply / (kernel * v).sum(dim=1)
        v = demand / (kernel * u[:, None]).sum(dim=0)
    return u[:, None] * kernel * v


def compute_masses(descriptors: Tensor, others: Tensor) -> Tensor:
    """[E, N, L, M]: of the descriptors [E, N, L, C] against each of the maps [E, M, L, C]."""
    masses = (descriptors @ others.mean(dim=2).mT[:, None]).relu() + MASS_OFFSET
    return masses / masses.sum(dim=2, keepdim=True)


def center_and_normalize(descriptors: Tensor) -> Tensor:
    return F.normalize(descriptors - descriptors.mean(dim=-1, keepdim=True), dim=-1)


class DeepEmd(LocalMethod):
    defaults = LocalMethod.defaults | {
        "init": "baseline",
        "epochs": 10,
        "shots": 1,
        "optimizer": "sgd",
        "lr": 5e-4,
        "nesterov": True,
        "weight_decay": 5e-4,
    }

    class Settings(EpisodeSettings):
        grid: int = Field(5, ge=1, le=32)
        """The largest side of a map. A larger one is average-pooled by an integer factor."""
        epsilon: float = Field(0.05, ge=0.03)
        """The weight of the flow's entropy. Below 0.03 the kernel can underflow in float32."""
        solver_steps: int = Field(20, ge=1, le=1000)
        """Sinkhorn iterations."""

    def extract_features(self, images: Tensor) -> Fields:
        fields = super().extract_features(images)
        factor = -(-fields["maps"].shape[-1] // self.settings.grid)
        return fields | {"maps": F.avg_pool2d(fields["maps"], factor, ceil_mode=True)}

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        classes = to_descriptors(support.mean(dim=2))  # [E, W, L, C]
        unit_classes = center_and_normalize(classes)
        ways, positions = classes.shape[1:3]

        def score_chunk(queries: Tensor) -> Tensor:
            cosines = torch.einsum("eqic,ewjc->ijeqw", center_and_normalize(queries), unit_classes)
            similarities = cosines.flatten(2).contiguous()
            with torch.no_grad():
                supply = compute_masses(queries, classes).permute(2, 0, 1, 3).flatten(1)
                demand = compute_masses(classes, queries).permute(2, 0, 3, 1).flatten(1)
                epsilon, steps = self.settings.epsilon, self.settings.solver_steps
                flow = solve_transport(similarities, supply, demand, epsilon, steps)
            return SCALE * (flow * similarities).sum(dim=(0, 1)).view(cosines.shape[2:])

        return map_chunks(score_chunk, to_descriptors(query), ways * positions**2)
