"""FRN (Wertheimer, Tang and Hariharan 2021, Feature Map Reconstruction Networks).

A query's descriptors Q are reconstructed from a class's descriptors S by ridge regression,
Q̄ = ρ Q (SᵀS + λI)⁻¹ SᵀS, and the class scores minus the mean squared error. λ = (kr / d) e^α and
ρ = e^β are learned. Departures: there is no auxiliary loss, and Conv4 pools three times unless
`pools` says otherwise, since a fourth leaves four descriptors at 32 px.
"""

import torch
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import solve_penalized
from fscli.methods._interface import EpisodeSettings, LocalMethod, to_descriptors


class Frn(LocalMethod):
    defaults = LocalMethod.defaults | {
        "ways": 20,
        "queries": 5,
        "optimizer": "sgd",
        "lr": 0.1,
        "nesterov": True,
        "weight_decay": 5e-4,
    }

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.alpha = nn.Parameter(torch.zeros(()))
        self.beta = nn.Parameter(torch.zeros(()))
        # The released code divides wide maps by √d, which keeps the first logits moderate.
        channels = backbone.map_shape[0]
        self.input_scale = channels**-0.5 if channels >= 512 else 1.0
        self.gamma = nn.Parameter(torch.ones(()))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        s = self.input_scale * to_descriptors(support).flatten(2, 3)  # [E, W, k r, d]
        q = self.input_scale * to_descriptors(query)  # [E, Q, r, d]
        rows, d = s.shape[2:]
        gram, identity = s.mT @ s, torch.eye(d, device=s.device)
        hat = solve_penalized(gram, rows / d * self.alpha.exp(), gram)
        residual = self.beta.exp() * hat - identity
        # ‖Q M‖² = ⟨QᵀQ, M Mᵀ⟩, which needs no reconstruction for each pair of query and class.
        errors = (q.mT @ q).flatten(2) @ (residual @ residual.mT).flatten(2).mT
        return -self.gamma * errors / q.shape[2]
