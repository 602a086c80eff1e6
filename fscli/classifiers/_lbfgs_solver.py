"""The parts of L-BFGS, for many problems at once. Vectors are [E, W, R], scalars [E, 1, 1].

Nocedal and Wright, "Numerical Optimization", algorithms 7.4 and 7.5.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fscli.classifiers._math import TINY, compute_inner_products

HISTORY_SIZE = 10
WOLFE_CURVATURE = 0.3
MAX_LINE_SEARCH_STEPS = 20
HESSIAN_SAMPLE_SIZE, PRECONDITIONER_RANK = 128, 24


def compute_preconditioner(rows: Tensor, curvatures: Tensor) -> Tensor:
    """U [E, K, R] such that I - UᵀU flattens the K largest eigenvalues of a Hessian.

    That Hessian is I + Σ curvature · row rowᵀ, estimated from a sample of the rows [E, S, R].
    With few rows the estimate would cost more than the steps that it saves, so K is 0.
    """
    count = rows.shape[1]
    if count < 4 * HESSIAN_SAMPLE_SIZE:
        return rows[:, :0]
    indices = torch.linspace(0, count - 1, HESSIAN_SAMPLE_SIZE, device=rows.device).long()
    sample = rows[:, indices] * (curvatures[:, indices] * count / HESSIAN_SAMPLE_SIZE).sqrt()
    values, vectors = torch.linalg.eigh(sample @ sample.mT)
    values = values[:, -PRECONDITIONER_RANK:, None].clamp_min(0)
    damping = (values - values[:, :1]) / (1 + values)
    return (damping / values.clamp_min(1)).sqrt() * (
        vectors[..., -PRECONDITIONER_RANK:].mT @ sample
    )


def compute_direction(
    gradient: Tensor, history: Sequence[Tensor], preconditioner: Tensor
) -> Tensor:
    """The quasi-Newton step, by the two-loop recursion over what `update_history` returned."""

    def precondition(vector: Tensor) -> Tensor:
        return (
            vector.baddbmm(vector @ preconditioner.mT, preconditioner, alpha=-1)
            if preconditioner.numel()
            else vector
        )

    pairs = list(zip(history[::2], history[1::2], strict=True))
    step, coefficients = -gradient, []
    for displacement, gradient_change in reversed(pairs):
        coefficients.append(compute_inner_products(displacement, step))
        step.addcmul_(coefficients[-1], gradient_change, value=-1)
    step = precondition(step)
    if pairs:
        step /= compute_inner_products(history[-1], precondition(history[-1])).clamp_min(TINY)
    for displacement, gradient_change in pairs:
        step.addcmul_(
            coefficients.pop() - compute_inner_products(gradient_change, step), displacement
        )
    return step


def update_history(
    history: Sequence[Tensor], displacement: Tensor, gradient_change: Tensor
) -> list[Tensor]:
    """Add a displacement and its gradient change, scaled so that their inner product is 1."""
    scale = compute_inner_products(displacement, gradient_change).clamp_min(TINY**2).rsqrt()
    return [*history, displacement * scale, gradient_change * scale][-2 * HISTORY_SIZE :]


def search_step_size(
    evaluate_step: Callable[[Tensor], tuple[Tensor, Tensor]], start_slope: Tensor
) -> tuple[Tensor, Tensor]:
    """A step size that meets the strong Wolfe curvature condition, and the tensor evaluated there.

    `evaluate_step(step_size)` returns the slope of a convex function and any tensor. Slopes are
    compared because float32 cannot resolve the function's values near the optimum.
    """
    step_size = torch.ones_like(start_slope)
    low, high = torch.zeros_like(step_size), torch.full_like(step_size, torch.inf)
    slope, result = evaluate_step(step_size)
    for _ in range(MAX_LINE_SEARCH_STEPS):
        unsatisfied = slope.abs() > WOLFE_CURVATURE * start_slope.abs()
        if not unsatisfied.any():
            break
        low, high = step_size.where(slope < 0, low), high.where(slope < 0, step_size)
        secant = step_size * start_slope / (start_slope - slope)
        middle = torch.where(high.isinf(), 4 * step_size, (low + high) / 2)
        inside = (secant - middle).abs() < 0.8 * (middle - low)
        step_size = secant.where(inside, middle).where(unsatisfied, step_size)
        slope, result = evaluate_step(step_size)
    return step_size, result
