"""Choosing the `auto` transform and weight from their accuracies on validation episodes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fscli.evaluation.statistics import Accuracies, estimate_mean

T = TypeVar("T")

WEIGHT_CANDIDATES = ((0.0,), (0.1, 0.25, 0.5, 0.75, 1.0))
TRANSFORM_CANDIDATES = (
    ("l2",),
    ("power+l2", "l2+center+l2"),
    ("power+l2+center+l2", "l2+center+whiten+l2"),
    ("power+l2+center+whiten+l2",),
)
"""Both are in tiers of rising complexity."""


def select_candidate(tiers: Sequence[Sequence[T]], evaluate: Callable[[T], Accuracies]) -> T:
    """A tier's best replaces a simpler choice only if the paired gain exceeds its 95% interval."""
    tier_bests = (
        max(((c, evaluate(c)) for c in tier), key=lambda x: x[1].mean()) for tier in tiers
    )
    selected, accuracies = next(tier_bests)
    for candidate, candidate_accuracies in tier_bests:
        gain, ci95 = estimate_mean(candidate_accuracies - accuracies)
        if gain > ci95:
            selected, accuracies = candidate, candidate_accuracies
    return selected
