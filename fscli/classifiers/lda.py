"""Cosine to the class mean, discounting the ways in which a class's support rows differ.

Linear discriminant analysis with heavy shrinkage: the metric is M = (I + Σ / λ)⁻¹, for the pooled
within-class scatter Σ of the support. With one row a class there is none, and this is `prototype`.
"""

from pydantic import Field

from fscli.classifiers._interface import CosineClassifier, Episodes, State
from fscli.classifiers._math import (
    TINY,
    compute_class_means,
    compute_inner_products,
    compute_norms,
    encode_one_hot,
    normalize_weights,
    solve_ridge,
)
from fscli.settings import Options

ROUNDING_ERROR = 1e-6


class Lda(CosineClassifier):
    class Settings(Options):
        shrinkage: float = Field(1.0, ge=0.01)
        """λ, as a multiple of a row's mean squared distance from its class mean."""

    def fit(self, episodes: Episodes) -> State:
        means = compute_class_means(episodes)
        deviations = episodes.support - encode_one_hot(episodes).mT @ means
        variance = normalize_weights(episodes.weights) @ compute_norms(deviations).square()
        penalty = (
            self.settings.shrinkage * variance
            + ROUNDING_ERROR * compute_inner_products(means, means)
            + TINY
        )
        rows = deviations * episodes.weights.sqrt()[..., None]
        # By Woodbury's identity, M μ is what remains of μ after a ridge regression on those rows.
        directions = means - solve_ridge(rows, rows @ means.mT, penalty)
        norms = (directions * means).sum(dim=-1, keepdim=True).clamp_min(TINY**2).sqrt()
        return {"weight": directions / norms}
