"""MetaOptNet (Lee et al. 2019, Meta-Learning with Differentiable Convex Optimization).

The backbone is trained through a multi-class SVM (Crammer and Singer) that is solved in each
episode. As in the released code, the identity is added to the kernel. Departures: the dual is
solved by ADMM and differentiated through its steps, in place of an interior-point solver, and the
schedule is a cosine.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.classifiers._math import solve_penalized
from fscli.methods._interface import EpisodeSettings, EpisodicMethod
from fscli.methods._layers import make_one_hot


def project_onto_simplex(points: Tensor, total: float) -> Tensor:
    """The nearest points whose last dimension is non-negative and adds up to `total`."""
    sums = points.sort(dim=-1, descending=True).values.cumsum(dim=-1)
    counts = torch.arange(1, points.shape[-1] + 1, device=points.device)
    return (points - ((sums - total) / counts).amax(dim=-1, keepdim=True)).relu()


def solve_svm_dual(kernel: Tensor, one_hot: Tensor, c: float, steps: int) -> Tensor:
    """The paper's eq. 10. α [E, S, W] minimizes ½ tr(αᵀ (K + I) α) − ⟨Y, α⟩ with α ≤ c Y and
    rows that add up to zero. That is, each row of c Y − α lies on a simplex.
    """
    identity = torch.eye(kernel.shape[-1], device=kernel.device)
    # ADMM is fastest with ρ amid the kernel's eigenvalues, the large one of the mean aside.
    spread = kernel.diagonal(dim1=1, dim2=2).mean(dim=1) - kernel.mean(dim=(1, 2))
    rho = 1 + spread.detach()[:, None, None]
    inverse = solve_penalized(kernel, 1 + rho, identity.expand_as(kernel))
    offset, gain, bound = inverse @ one_hot, rho * inverse, c * one_hot
    alpha = multiplier = torch.zeros_like(one_hot)
    for _ in range(steps):
        free = torch.baddbmm(offset + multiplier, gain, alpha - multiplier)
        alpha = bound - project_onto_simplex(bound - free, c)
        multiplier = free - alpha
    return alpha


class MetaOptNet(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {
        "batch_size": 8,
        "queries": 6,
        "optimizer": "sgd",
        "lr": 0.1,
        "nesterov": True,
        "weight_decay": 5e-4,
    }
    backbone_defaults = {
        "conv4": {"pools": 4, "head": "flatten"},
        "resnet12": {"head": "flatten"},
    }

    class Settings(EpisodeSettings):
        c: float = Field(0.1, gt=0)
        """The SVM's C."""
        solver_steps: int = Field(30, ge=1, le=1000)
        """Steps of ADMM."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.scale = nn.Parameter(torch.ones(()))

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        one_hot, support = make_one_hot(support), support.flatten(1, 2)
        alpha = solve_svm_dual(
            support @ support.mT, one_hot, self.settings.c, self.settings.solver_steps
        )
        return self.scale * (query @ support.mT) @ alpha
