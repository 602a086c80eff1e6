"""Matching Networks (Vinyals et al. 2016).

A query attends to every support image by cosine, and a class scores the attention that it gets.
Departures: the cosines have a learned scale, and the LSTM context embeddings are off unless
`context` is set, since on flattened 84 px features they hold 72 million parameters.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.methods._interface import EpisodeSettings, EpisodicMethod


class FullContext(nn.Module):
    """The paper's g and f: embeddings that depend on the whole support set (its appendix A)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.g = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.f = nn.LSTMCell(2 * width, width)

    def forward(self, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        support = support + self.g(support)[0].unflatten(-1, (2, -1)).sum(dim=-2)
        hidden, cell = query, torch.zeros_like(query).flatten(0, 1)
        for _ in range(support.shape[1]):
            read_out = (hidden @ support.mT).softmax(dim=-1) @ support
            inputs = torch.cat([query, read_out], dim=-1).flatten(0, 1)
            output, cell = self.f(inputs, (hidden.flatten(0, 1), cell))
            hidden = query + output.view_as(query)
        return support, hidden


class MatchingNet(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"ways": 20, "shots": 5, "queries": 5}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}

    class Settings(EpisodeSettings):
        context: bool = False
        """Use the full context embeddings."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.context = FullContext(backbone.dimensions) if settings.context else None
        self.log_scale = nn.Parameter(torch.tensor(math.log(32)))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        ways, support = support.shape[1], support.flatten(1, 2)
        if self.context:
            support, query = self.context(support, query)
        cosines = F.normalize(query, dim=-1) @ F.normalize(support, dim=-1).mT
        log_attention = (self.log_scale.exp() * cosines).log_softmax(dim=-1)
        return log_attention.unflatten(-1, (ways, -1)).logsumexp(dim=-1)
