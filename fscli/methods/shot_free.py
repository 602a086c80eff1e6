"""Shot-Free, our reconstruction (Ravichandran et al. 2019, Embedded Class Models).

A linear layer lifts the features into a larger space, and g(x) is the result at unit length. Each
base class has a learned unit vector c, and the logit is −s ‖g(x) − c‖² with a learned s. The
cross-entropy covers the episode's classes alone, with no split into support and queries, so only
the sum of `shots` and `queries` matters.

The authors' code was not available. Our choices: the lifting starts as an isometry, s starts at 10,
and a new class is the mean of its g(x), where the paper can also optimize c on the support.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.features.format import Fields
from fscli.images.batches import Batch
from fscli.methods._interface import EpisodeSettings, EpisodicMethod, Terms


class ShotFree(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"shots": 1}
    head_input = "embeddings"

    class Settings(EpisodeSettings):
        lifting: int = Field(2, ge=1, le=10)
        """The dimensions of the class models, as a multiple of the backbone's."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        width = settings.lifting * backbone.dimensions
        self.lift = nn.Linear(backbone.dimensions, width, bias=False)
        nn.init.orthogonal_(self.lift.weight)
        # Only the direction counts, and a short vector reaches its direction in fewer steps.
        self.class_models = nn.Parameter(0.01 * torch.randn(classes, width))
        self.scale = nn.Parameter(torch.tensor(10.0))

    def extract_features(self, images: Tensor) -> Fields:
        features = self.backbone(images)
        return {"features": features, "embeddings": F.normalize(self.lift(features), dim=-1)}

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        return -self.scale * (2 - 2 * query @ F.normalize(support.mean(dim=2), dim=-1).mT)

    def forward(self, batch: Batch) -> Terms:
        g = self.encode(batch.images.flatten(0, 2)).unflatten(0, (len(batch.labels), -1))
        cosines = g @ F.normalize(self.class_models, dim=-1).T  # [E, images, base classes]
        episode_classes = batch.labels[:, None, :, 0].expand(-1, g.shape[1], -1)
        return self.compute_terms(-self.scale * (2 - 2 * cosines.gather(2, episode_classes)))
