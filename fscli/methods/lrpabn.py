"""LRPABN, our reconstruction (Huang et al. 2020, Low-Rank Pairwise Alignment Bilinear Network).

A class's map A is aligned to the query's map B as A' = A T. The pair is pooled by the low-rank
bilinear form z = mean_j (U a'_j) ⊙ (V b_j), then a signed square root and L2 normalization, and two
dense layers score z. The loss is their sigmoid's squared error, plus that of A' against B.

The authors' code was not available. Our choices: A is the mean of the shots; T is a softmax over
A's positions of MLP(A)ᵀ MLP(B) / √C, which suits any map size; batch norm standardizes the
descriptors first; V starts as U; and only the pairs of a query and its own class are in the
alignment loss.

Shapes: E episodes, W ways, Q queries, L positions, C channels.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.features.format import Fields
from fscli.images.batches import Batch
from fscli.methods._interface import EpisodeSettings, LocalMethod, Terms, to_descriptors
from fscli.methods._layers import compute_relation_loss, map_chunks

HIDDEN = 64


class Lrpabn(LocalMethod):
    defaults = LocalMethod.defaults | {"shots": 1}
    check_settings = {"rank": 32}

    class Settings(EpisodeSettings):
        rank: int = Field(512, ge=1, le=16_384)
        """The rows of U and V."""
        alignment_weight: float = Field(0.01, ge=0)
        """The weight of the alignment loss."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        channels = backbone.map_shape[0]
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.alignment = nn.Sequential(
            nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels)
        )
        self.u, self.v = (nn.Linear(channels, settings.rank, bias=False) for _ in range(2))
        # The sum of z then starts as an estimate of the maps' inner product.
        self.v.load_state_dict(self.u.state_dict())
        self.comparator = nn.Sequential(
            nn.Linear(settings.rank, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
        )
        # The sigmoid starts at the fraction of pairs that match, which spares the first steps.
        nn.init.constant_(self.comparator.get_parameter("2.bias"), -math.log(settings.ways - 1))

    def extract_features(self, images: Tensor) -> Fields:
        fields = super().extract_features(images)
        return fields | {"maps": self.norm(fields["maps"])}

    def _align(self, a: Tensor, b: Tensor) -> Tensor:
        """A' for descriptors [..., L, C], whose leading dimensions broadcast."""
        logits = self.alignment(b) @ self.alignment(a).mT * a.shape[-1] ** -0.5
        return logits.softmax(dim=-1) @ a

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        a = to_descriptors(support.mean(dim=2))  # [E, W, L, C]
        ways, positions, channels = a.shape[1:]
        keys, projected_a = self.alignment(a) * channels**-0.5, self.u(a)
        rank = self.settings.rank

        def score_chunk(b: Tensor) -> Tensor:
            t = torch.einsum("eqjc,ewic->ewqji", self.alignment(b), keys).softmax(dim=-1)
            t = t.flatten(2, 3)
            # (U A) T or U (A T), whichever takes fewer multiplications.
            projected = t @ projected_a if positions < channels else self.u(t @ a)
            z = (projected.unflatten(2, b.shape[1:3]) * self.v(b)[:, None]).mean(dim=3)
            z = F.normalize(z * (z.abs() + 1e-6).rsqrt(), dim=-1)
            return self.comparator(rank**0.5 * z).squeeze(-1).mT

        return map_chunks(
            score_chunk, to_descriptors(query), ways * positions * max(rank, positions)
        )

    def criterion(self, scores: Tensor, targets: Tensor) -> Tensor:
        return compute_relation_loss(scores, targets)

    def forward(self, batch: Batch) -> Terms:
        support, query = self.encode_episodes(batch)
        terms = self.compute_terms(self.score(support, query))
        a = to_descriptors(support.mean(dim=2, keepdim=True))
        b = to_descriptors(query).unflatten(1, (support.shape[1], -1))
        alignment = F.mse_loss(self._align(a, b), b)
        loss = terms["loss"] + self.settings.alignment_weight * alignment
        return terms | {"loss": loss, "alignment": alignment}
