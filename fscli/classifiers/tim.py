"""Transductive: TIM, prototypes tuned to make the queries' labels confident and varied.

Boudiaf et al. 2020, "Transductive Information Maximization for Few-Shot Learning" (TIM-GD). Adam
minimizes λ · cross-entropy(support) - H(Y) + α · H(Y | X) over the queries. The defaults are
easyfsl's, and so are the logits: cosines, where the paper has distances to free prototypes.

Shapes: E episodes, S support rows, Q queries, N = S + Q, D features, W ways.
"""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._batching import map_in_chunks
from fscli.classifiers._center_refinement import count_elements_per_episode
from fscli.classifiers._interface import CosineClassifier, Episodes, State
from fscli.classifiers._math import (
    TINY,
    compute_class_means,
    compute_norms,
    encode_one_hot,
    normalize_weights,
)
from fscli.settings import Options

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Tim(CosineClassifier):
    transductive = True

    class Settings(Options):
        steps: int = Field(50, ge=0)
        """Adam steps."""
        head_lr: float = Field(1e-4, gt=0)
        """Adam's learning rate."""
        temperature: float = Field(10.0, gt=0)
        """The factor on cosines."""
        cross_entropy_weight: float = Field(1.0, ge=0)
        """The weight of the support rows' loss: the paper's λ."""
        marginal_weight: float = Field(1.0, ge=0)
        """The weight of H(Y), which favors equally many queries in each class."""
        conditional_weight: float = Field(0.1, ge=0)
        """The weight of H(Y | X), which favors confidence: the paper's α."""

    def fit(self, episodes: Episodes) -> State:
        # The rows are read twice a step, and Adam's state must stay cached beside them.
        element_count = 2 * count_elements_per_episode(episodes)
        return {
            "weight": map_in_chunks(
                partial(_optimize_prototypes, settings=self.settings), episodes, element_count
            )
        }


def _optimize_prototypes(episodes: Episodes, settings: Tim.Settings) -> Tensor:
    # Adam scales each feature on its own, so this cannot be done in the span of the rows.
    rows = torch.cat([episodes.support, episodes.query], 1)
    rows *= settings.temperature / compute_norms(rows)
    one_hot_labels, loss_weights = (
        encode_one_hot(episodes),
        settings.cross_entropy_weight * normalize_weights(episodes.weights),
    )
    prototypes = compute_class_means(episodes)
    mean, square = torch.zeros_like(prototypes), torch.zeros_like(prototypes)
    for step in range(1, settings.steps + 1):
        norm = compute_norms(prototypes)
        logits = (prototypes @ rows.mT).div_(norm)
        logit_gradient = _compute_logit_gradient(
            logits, one_hot_labels, loss_weights, settings
        ).div_(norm)
        radial_gradient = (logit_gradient * logits).sum(-1, keepdim=True).div_(norm)
        gradient = (logit_gradient @ rows).addcmul_(prototypes, radial_gradient, value=-1)

        mean.lerp_(gradient, 1 - BETA_1)
        square.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        correction = (1 - BETA_2**step) ** 0.5
        rate = settings.head_lr * correction / (1 - BETA_1**step)
        prototypes.addcdiv_(mean, square.sqrt().add_(EPSILON * correction), value=-rate)
    return prototypes * (settings.temperature / compute_norms(prototypes))


def _compute_logit_gradient(
    logits: Tensor, one_hot_labels: Tensor, loss_weights: Tensor, settings: Tim.Settings
) -> Tensor:
    """[E, W, N]: the gradient of the loss in the logits."""
    count = one_hot_labels.shape[-1]
    p = logits.softmax(1)
    support, query = p[..., :count], p[..., count:]
    # The entropies' gradient in p, less terms equal for all classes, which the softmax cancels.
    marginal = query.mean(-1, keepdim=True).add_(TINY).log_().mul_(settings.marginal_weight)
    entropy_gradient = torch.sub(
        marginal, logits[..., count:], alpha=settings.conditional_weight
    ).mul_(query)
    query_gradient = entropy_gradient.addcmul_(
        query, entropy_gradient.sum(1, keepdim=True), value=-1
    ).div_(query.shape[-1])
    return torch.cat([(support - one_hot_labels).mul_(loss_weights), query_gradient], -1)
