"""Multinomial logistic regression, as scikit-learn's LogisticRegression.

The episode classifier of Tian et al. 2020, "Rethinking Few-Shot Image Classification" (RFS). It
minimizes ½‖w‖² + C Σ weight · cross-entropy, with a free intercept, by L-BFGS. Scores are logits.

Shapes: E episodes, S support rows, R coordinates (the last for the intercept), W ways.
"""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._batching import SolverState, iterate_to_convergence, map_in_chunks
from fscli.classifiers._interface import Classifier, Episodes, State, split_bias
from fscli.classifiers._lbfgs_solver import (
    compute_direction,
    compute_preconditioner,
    search_step_size,
    update_history,
)
from fscli.classifiers._math import (
    TINY,
    compute_inner_products,
    compute_mean_and_variance,
    encode_one_hot,
)
from fscli.classifiers._row_space import RowSpace, append_column
from fscli.settings import Options


class LogisticRegression(Classifier):
    class Settings(Options):
        c: float = Field(1.0, gt=0)
        """The weight of the loss against the penalty: scikit-learn's `C`."""
        tolerance: float = Field(5e-4, gt=0, lt=1)
        """An episode stops when its coefficients' estimated error is this share of their norm."""
        max_steps: int = Field(1000, ge=1)
        """The most steps for an episode that does not reach the tolerance."""

    def fit(self, episodes: Episodes) -> State:
        _, rows, features = episodes.support.shape
        element_count = (rows + 30 * episodes.ways) * min(rows, features)
        return split_bias(
            map_in_chunks(partial(_fit_chunk, settings=self.settings), episodes, element_count)
        )


def _fit_chunk(episodes: Episodes, settings: LogisticRegression.Settings) -> Tensor:
    # With two classes scikit-learn fits one vector, the difference of ours: twice the penalty.
    costs = episodes.weights[:, None] * (settings.c / 2 if episodes.ways == 2 else settings.c)
    row_space = RowSpace(episodes.support)
    # A free intercept lets us center the rows and scale its column, which only aids convergence.
    center, variance = compute_mean_and_variance(row_space.rows, episodes.weights)
    column = (episodes.ways / costs.sum(-1, keepdim=True).clamp_min(TINY) + variance / 10).sqrt()
    rows = append_column(row_space.rows, column)
    rows[..., :-1] -= center

    one_hot_labels = encode_one_hot(episodes)
    negative_costs = costs * (1 - one_hot_labels)
    logits = torch.zeros_like(one_hot_labels)
    gradient = _compute_logit_gradient(logits, one_hot_labels, negative_costs) @ rows
    curvatures = costs / episodes.ways
    preconditioner = compute_preconditioner(rows, curvatures.mT)
    step = compute_direction(gradient, [], preconditioner)
    # With no history to scale it, the first step is cut to the length of a Newton step.
    shift = step @ rows.mT
    curvature = compute_inner_products(step, _zero_intercept(step))
    curvature += compute_inner_products(shift * curvatures, shift)
    step *= -compute_inner_products(gradient, step) / curvature.clamp_min(TINY**2)
    constants = rows, one_hot_labels, negative_costs, preconditioner
    state = torch.zeros_like(step), step, gradient, logits, *constants
    model = iterate_to_convergence(
        partial(_run_lbfgs_step, settings.tolerance), state, settings.max_steps
    )
    model[..., -1:] = model[..., -1:] * column - model[..., :-1] @ center.mT
    return row_space.to_features_with_bias(model)


def _compute_logit_gradient(
    logits: Tensor, one_hot_labels: Tensor, negative_costs: Tensor
) -> Tensor:
    """[E, W, S]: cost · (p - y). It sums the other classes' p, as 1 - p cancels in float32."""
    logit_gradient = logits.softmax(1).mul_(negative_costs)
    return logit_gradient.addcmul_(one_hot_labels, logit_gradient.sum(1, keepdim=True), value=-1)


def _zero_intercept(model: Tensor) -> Tensor:
    return append_column(model[..., :-1], 0)


def _run_lbfgs_step(
    tolerance: float,
    model: Tensor,  # [E, W, R]
    step: Tensor,  # [E, W, R]
    gradient: Tensor,  # [E, W, R]
    logits: Tensor,  # [E, W, S]
    rows: Tensor,  # [E, S, R]
    one_hot_labels: Tensor,  # [E, W, S]
    negative_costs: Tensor,  # [E, W, S]
    preconditioner: Tensor,  # [E, K, R]
    *history: Tensor,
) -> tuple[SolverState, Tensor]:
    # Logits are linear along the step, so the search never touches the rows.
    shift, penalized = step @ rows.mT, _zero_intercept(step)
    penalty_slope = compute_inner_products(model, penalized)
    penalty_curvature = compute_inner_products(step, penalized)

    def evaluate_step(step_size: Tensor) -> tuple[Tensor, Tensor]:
        logit_gradient = _compute_logit_gradient(
            logits.addcmul(step_size, shift), one_hot_labels, negative_costs
        )
        loss_slope = compute_inner_products(logit_gradient, shift)
        return penalty_slope + step_size * penalty_curvature + loss_slope, logit_gradient

    step_size, logit_gradient = search_step_size(
        evaluate_step, compute_inner_products(gradient, step)
    )
    displacement = step_size * step
    model, logits = model + displacement, logits.addcmul(step_size, shift)
    coefficients = _zero_intercept(model)
    new_gradient = torch.baddbmm(coefficients, logit_gradient, rows)
    pairs = update_history(history, displacement, new_gradient - gradient)
    step = compute_direction(new_gradient, pairs, preconditioner)
    # With a penalty of curvature 1, Newton's decrement gauges the squared distance to the optimum.
    unconverged = (
        -compute_inner_products(new_gradient, step)
        > tolerance**2 * compute_inner_products(coefficients, coefficients) + TINY**2
    )
    constants = rows, one_hot_labels, negative_costs, preconditioner
    return (model, step, new_gradient, logits, *constants, *pairs), ~unconverged.flatten()
