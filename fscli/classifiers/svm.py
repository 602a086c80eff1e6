"""A linear support vector machine, as scikit-learn's LinearSVC.

Fan et al. 2008, "LIBLINEAR". Each class against the rest minimizes ½‖w‖² + ½b² + C Σ weight ·
max(0, 1 - y(w·x + b))². The solver differs: Douglas-Rachford splitting alternates a ridge
regression, whose one factorization serves all classes and steps, with the hinge's proximal map.

Shapes: E episodes, S support rows, R coordinates (the last for the intercept), W ways.
"""

from functools import partial

from pydantic import Field
from torch import Tensor
from torch.linalg import solve_triangular

from fscli.classifiers._batching import SolverState, iterate_to_convergence, map_in_chunks
from fscli.classifiers._interface import Classifier, Episodes, State, split_bias
from fscli.classifiers._math import (
    TINY,
    compute_inner_products,
    compute_mean_and_variance,
    encode_one_hot,
)
from fscli.classifiers._row_space import RowSpace, append_column, compute_cholesky
from fscli.settings import Options

RELAXATION = 1.8
STEPS_PER_CHECK = 8


class Svm(Classifier):
    class Settings(Options):
        c: float = Field(1.0, gt=0)
        """The weight of the loss against the penalty: scikit-learn's `C`."""
        tolerance: float = Field(5e-4, gt=0, lt=1)
        """An episode stops when its residual is this share of its coefficients' norm."""
        max_steps: int = Field(10_000, ge=1)
        """The most steps for an episode that does not reach the tolerance."""

    def fit(self, episodes: Episodes) -> State:
        _, rows, features = episodes.support.shape
        element_count = rows * (2 * min(rows, features) + 8 * episodes.ways)
        return split_bias(
            map_in_chunks(partial(_fit_chunk, settings=self.settings), episodes, element_count)
        )


def _fit_chunk(episodes: Episodes, settings: Svm.Settings) -> Tensor:
    row_space = RowSpace(episodes.support)
    # Scaling a row and its margin by √(2 C weight) leaves the loss ½ max(0, margin - y z)².
    margins = (2 * settings.c * episodes.weights[:, None]).sqrt()
    rows = append_column(row_space.rows, 1).mul_(margins.mT)
    # Any ρ converges. The fastest falls from 1 as the root of the centered rows' eigenvalues.
    _, variance = compute_mean_and_variance(row_space.rows, episodes.weights)
    rho = (1 + compute_inner_products(margins, margins) * variance / 10).rsqrt()

    gram = rows.mT @ rows
    gram.diagonal(dim1=1, dim2=2).add_(1 / rho[:, 0])
    factor = compute_cholesky(gram)
    whitened = solve_triangular(factor.mT, rows, upper=True, left=False)
    signs = 2 * encode_one_hot(episodes) - 1
    start = rows.new_zeros(len(rows), episodes.ways, rows.shape[-1])
    state = start, signs * margins, whitened, signs, margins, rho
    checks = -(-settings.max_steps // STEPS_PER_CHECK)
    model = iterate_to_convergence(partial(_run_splitting_steps, settings.tolerance), state, checks)
    return row_space.to_features_with_bias(solve_triangular(factor, model, upper=False, left=False))


def _run_splitting_steps(
    tolerance: float,
    model: Tensor,  # [E, W, R], for the whitened rows
    point: Tensor,  # [E, W, S], what the splitting iterates on
    whitened: Tensor,  # [E, S, R]
    signs: Tensor,  # [E, W, S]
    margins: Tensor,  # [E, 1, S]
    rho: Tensor,  # [E, 1, 1]
) -> tuple[SolverState, Tensor]:
    correction_scales = signs / (1 + rho)
    for _ in range(STEPS_PER_CHECK):
        correction = margins.addcmul(signs, point, value=-1).relu_().mul_(correction_scales)
        proximal = point + correction
        targets = correction.add_(proximal)
        model = targets @ whitened
        fitted = model @ whitened.mT
        residual = fitted - proximal
        point.add_(residual, alpha=RELAXATION)
    squared_norm = rho * compute_inner_products(targets - fitted, fitted)
    unconverged = compute_inner_products(residual, residual) > tolerance**2 * squared_norm + TINY
    return (model, point, whitened, signs, margins, rho), ~unconverged.flatten()
