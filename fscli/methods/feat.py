"""FEAT (Ye et al. 2020, Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions).

One self-attention layer adapts the class means to each other, and a query, which is not adapted,
scores minus its squared distance over τ. A contrastive term passes all images of a class through
the same layer, and classifies the unadapted features against the means of the results. The backbone
is that of `--init`, or else of a `baseline` trained first, and has a tenth of the layer's learning
rate. Departures: one model serves every shot count, and the schedule is a cosine.
"""

from collections.abc import Iterable

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import compute_squared_distances
from fscli.images.batches import Batch
from fscli.methods._interface import EpisodeSettings, EpisodicMethod, Terms
from fscli.methods._layers import SetAttention


class Feat(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"init": "baseline", "epochs": 40, "shots": 1}

    class Settings(EpisodeSettings):
        temperature: float = Field(64, gt=0)
        """τ, the divisor of the squared distances."""
        contrastive_weight: float = Field(1, ge=0)
        """λ, the weight of the contrastive term."""
        contrastive_temperature: float = Field(16, gt=0)
        """The divisor of the squared distances in that term."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.attention = SetAttention(backbone.dimensions, dropout=0.5, attention_dropout=0.1)

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        return [(self.attention.parameters(), 1.0), (self.backbone.parameters(), 0.1)]

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        prototypes = self.attention(support.mean(dim=2))
        return -compute_squared_distances(query, prototypes) / self.settings.temperature

    def forward(self, batch: Batch) -> Terms:
        support, query = self.encode_episodes(batch)
        terms = self.compute_terms(self.score(support, query))
        by_class = torch.cat([support, query.unflatten(1, (support.shape[1], -1))], dim=2)
        centers = self.attention(by_class).mean(dim=2)
        distances = compute_squared_distances(by_class.flatten(1, 2), centers)
        contrastive = self.compute_terms(-distances / self.settings.contrastive_temperature)["loss"]
        loss = terms["loss"] + self.settings.contrastive_weight * contrastive
        return terms | {"loss": loss, "contrastive": contrastive}
