"""Transductive: PT-MAP, optimal transport of equally many queries to each class.

Hu et al. 2021, "Leveraging the Feature Distribution in Transfer-based Few-Shot Learning". Rows are
raised to the power β, normalized, centered (support and queries each on their own mean) and
normalized again. The power here keeps a feature's sign, where the paper needs it non-negative.
The defaults are easyfsl's. Scores are log-probabilities.

Shapes: E episodes, Q queries, W ways.
"""

from dataclasses import replace
from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._batching import SolverState, iterate_to_convergence, map_in_chunks
from fscli.classifiers._center_refinement import refine_centers
from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import compute_norms, compute_squared_distances, normalize_weights
from fscli.settings import Options

SINKHORN_TOLERANCE = 1e-4
STEPS_PER_CHECK = 8
MAX_CHECKS = 125
MIN_EXPONENT = -60
ROUNDING_ERROR = 1e-3


class PtMap(Classifier):
    transductive = True

    class Settings(Options):
        steps: int = Field(10, ge=0)
        """Rounds of assigning the queries and moving the centers."""
        rate: float = Field(0.2, gt=0, le=1)
        """How far a center moves to its new estimate: the paper's α."""
        temperature: float = Field(10.0, gt=0)
        """The factor on squared distances: the paper's λ."""
        exponent: float = Field(0.5, gt=0, le=2)
        """The power that features are raised to: the paper's β."""

    def fit(self, episodes: Episodes) -> State:
        element_count = episodes.query[0].numel() // 4
        return {
            "centers": map_in_chunks(
                partial(_fit_centers, settings=self.settings), episodes, element_count
            )
        }

    def score(self, state: State, query: Tensor) -> Tensor:
        query = _apply_power_transform(
            query, torch.ones_like(query[..., 0]), self.settings.exponent
        )
        plan = _compute_transport_plan(
            compute_squared_distances(state["centers"], query), self.settings.temperature
        )
        return plan.clamp_min(torch.finfo(plan.dtype).tiny).log().mT


def _fit_centers(episodes: Episodes, settings: PtMap.Settings) -> Tensor:
    query_weights = torch.ones_like(episodes.query[..., 0])
    support = _apply_power_transform(episodes.support, episodes.weights, settings.exponent)
    query = _apply_power_transform(episodes.query, query_weights, settings.exponent)
    transport = partial(_compute_transport_plan, temperature=settings.temperature)
    episodes = replace(episodes, support=support, query=query)
    return refine_centers(episodes, transport, settings.steps, settings.rate)


def _apply_power_transform(rows: Tensor, weights: Tensor, exponent: float) -> Tensor:
    rows = rows.abs().add_(1e-6).pow_(exponent).copysign_(rows)
    rows /= compute_norms(rows)
    rows -= normalize_weights(weights) @ rows
    # A row that equals the mean has only rounding left, which must not be amplified.
    return rows.div_(compute_norms(rows).clamp_min(ROUNDING_ERROR))


def _compute_transport_plan(distances: Tensor, temperature: float) -> Tensor:
    """[E, W, Q]: Sinkhorn's plan, in which a query has mass 1 and a class Q / W."""
    # Shifting a query's costs or a class's leaves the plan as it is, and avoids underflow.
    costs = distances - distances.amin(1, keepdim=True)
    costs -= costs.amin(2, keepdim=True)
    kernel = costs.mul_(-temperature).clamp_min_(MIN_EXPONENT).exp_()
    scales = iterate_to_convergence(
        _run_sinkhorn_steps, (torch.ones_like(kernel[..., :1]), kernel), MAX_CHECKS
    )
    plan = kernel * scales
    return plan / plan.sum(1, keepdim=True)


def _run_sinkhorn_steps(scales: Tensor, kernel: Tensor) -> tuple[SolverState, Tensor]:
    _, ways, queries = kernel.shape
    for _ in range(STEPS_PER_CHECK):
        query_mass = (kernel * scales).sum(1, keepdim=True)
        previous, scales = scales, (queries / ways) / (kernel / query_mass).sum(2, keepdim=True)
    unconverged = ((scales / previous - 1).abs() > SINKHORN_TOLERANCE).any(1)
    return (scales, kernel), ~unconverged.flatten()
