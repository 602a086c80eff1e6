"""HGNN, our reconstruction (Yu et al. 2022, Hybrid Graph Neural Networks for Few-Shot Learning).

Two graph networks adapt the features. The prototype graph has a node for each class mean. The
instance graph has the support images and one query, which receives messages and sends none, so the
method is inductive. Each graph's prototypes classify the query. The loss is both cross-entropies
and the symmetric KL divergence of the two predictions, whose mean is the prediction at test time.

The authors' code was not available. Our choices: each graph is one attention layer, the query
receives messages in the prototype graph too, and the start and learning rates are those of `feat`.
"""

import math
from collections.abc import Iterable

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import compute_squared_distances
from fscli.images.batches import Batch
from fscli.methods._interface import EpisodeSettings, EpisodicMethod, Terms
from fscli.methods._layers import SetAttention


class Hgnn(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"init": "baseline", "epochs": 40, "queries": 10}

    class Settings(EpisodeSettings):
        temperature: float = Field(16, gt=0)
        """The divisor of the squared distances."""
        consistency_weight: float = Field(1, ge=0)
        """The weight of the divergence between the two graphs' predictions."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.prototype_graph = SetAttention(backbone.dimensions)
        self.instance_graph = SetAttention(backbone.dimensions)

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        graphs = [*self.prototype_graph.parameters(), *self.instance_graph.parameters()]
        return [(graphs, 1.0), (self.backbone.parameters(), 0.1)]

    def _compute_log_probabilities(self, support: Tensor, query: Tensor) -> list[Tensor]:
        """[E, Q, W] by the prototype graph, and by the instance graph."""

        def classify(graph: SetAttention, nodes: Tensor) -> Tensor:
            prototypes = graph(nodes).unflatten(1, (support.shape[1], -1)).mean(dim=2)
            distances = compute_squared_distances(graph.attend_separately(query, nodes), prototypes)
            return (-distances / self.settings.temperature).log_softmax(dim=-1)

        return [
            classify(self.prototype_graph, support.mean(dim=2)),
            classify(self.instance_graph, support.flatten(1, 2)),
        ]

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        return torch.logaddexp(*self._compute_log_probabilities(support, query)) - math.log(2)

    def forward(self, batch: Batch) -> Terms:
        log_p, log_q = self._compute_log_probabilities(*self.encode_episodes(batch))
        cross_entropy = self.compute_terms(log_p)["loss"] + self.compute_terms(log_q)["loss"]
        divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(dim=-1).mean()
        loss = cross_entropy + self.settings.consistency_weight * divergence
        accuracy = self.compute_terms(torch.logaddexp(log_p, log_q).detach())["accuracy"]
        return {"loss": loss, "accuracy": accuracy, "divergence": divergence}
