"""The difference between two procedures, over replicates and episodes together.

A replicate is an independent repetition of a procedure, such as one training seed. The interval has
two terms, each with its own critical value, which add in quadrature (Banerjee 1961): Student's t
for the variance over replicates, and the normal quantile for the variance over paired episodes.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
POWER = 0.8
MAX_REPLICATES = 100
MIN_P_VALUE = 1e-12


class Sample(NamedTuple):
    accuracies: NDArray[np.float64]
    """[replicates, episodes]"""
    is_random: bool = True
    """False if another seed would change nothing, as for frozen weights."""


@dataclass(frozen=True)
class Difference:
    """`comparison_count` is the size of the family in Bonferroni's correction."""

    mean: float
    episode_variance: float
    """Of `mean`, due to the choice of episodes."""
    replicate_variance: float = 0
    """Of `mean`, due to the choice of seeds."""
    degrees_of_freedom: float = 1
    single_run_variance: float = 0
    """What `replicate_variance` would be with one replicate on each side."""
    is_two_sample: bool = False

    def get_ci95(self, comparison_count: int = 1) -> float:
        """The half-width of the interval."""
        return self._get_half_width(ALPHA / comparison_count)

    def is_significant(self, comparison_count: int = 1) -> bool:
        return abs(self.mean) > self.get_ci95(comparison_count)

    def compute_p_value(self, comparison_count: int = 1) -> float:
        """The lowest level at which the interval excludes zero, by bisection of its logarithm."""
        low, high = MIN_P_VALUE, 1.0
        for _ in range(30):
            middle = math.sqrt(low * high)
            excludes_zero = abs(self.mean) > self._get_half_width(middle)
            low, high = (low, middle) if excludes_zero else (middle, high)
        return min(1.0, high * comparison_count)

    def is_limited_by_episodes(self, comparison_count: int = 1) -> bool:
        """Whether no number of replicates would detect a true difference of `mean`."""
        return self._get_episode_margin(comparison_count) >= abs(self.mean)

    def count_required_replicates(self, minimum: int, comparison_count: int = 1) -> int | None:
        """On each side, to detect a true difference of `mean` with probability `POWER`."""
        episode_margin = self._get_episode_margin(comparison_count)
        levels = (1 - ALPHA / comparison_count / 2, POWER)
        for count in range(minimum, MAX_REPLICATES + 1):
            degrees = 2 * count - 3 if self.is_two_sample else count - 1
            factor = sum(_get_t_quantile(degrees, level) for level in levels)
            margin = factor * math.sqrt(self.single_run_variance / count)
            if math.hypot(margin, episode_margin) < abs(self.mean):
                return count
        return None

    def _get_episode_margin(self, comparison_count: int) -> float:
        factor = sum(map(NormalDist().inv_cdf, (1 - ALPHA / comparison_count / 2, POWER)))
        return factor * math.sqrt(self.episode_variance)

    def _get_half_width(self, alpha: float) -> float:
        episode_term = NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(self.episode_variance)
        if not self.replicate_variance:
            return episode_term
        quantile = _get_t_quantile(self.degrees_of_freedom, 1 - alpha / 2)
        return math.hypot(episode_term, quantile * math.sqrt(self.replicate_variance))


def estimate_difference(candidate: Sample, baseline: Sample, paired: bool) -> Difference:
    """Candidate minus baseline. `paired`: replicate i of both has the same model or class split."""
    by_episode = candidate.accuracies.mean(axis=0) - baseline.accuracies.mean(axis=0)
    mean, episode_variance = float(by_episode.mean()), _get_variance(by_episode) / len(by_episode)
    sides = [side.accuracies.mean(axis=1) for side in (candidate, baseline)]
    if paired:
        sides = [sides[0] - sides[1]]
    replicated = [side for side in sides if len(side) > 1]
    if not replicated:
        return Difference(mean, episode_variance)
    variances = np.array([_get_variance(side) for side in replicated])
    counts = np.array([len(side) for side in replicated])
    terms, degrees = variances / counts, float(counts.min() - 1)
    if len(replicated) == 2 and terms.any():
        welch = terms.sum() ** 2 / (terms**2 / (counts - 1)).sum()
        # Without this bound, Welch's test is wrong up to 10% of the time with two seeds on a side.
        degrees = float(min(welch, 2 * counts.min() - 3))
    # A side with a single seed is taken to vary as much as the other side does.
    borrows = any(len(side.accuracies) == 1 and side.is_random for side in (candidate, baseline))
    borrowed = float(variances[0]) if borrows else 0
    return Difference(
        mean,
        episode_variance,
        float(terms.sum()) + borrowed,
        degrees,
        float(variances.sum()) + borrowed,
        is_two_sample=borrows or len(replicated) == 2,
    )


def _get_variance(values: NDArray[np.float64]) -> float:
    return float(values.var(ddof=1))


def _get_t_quantile(degrees_of_freedom: float, level: float) -> float:
    from scipy.special import stdtrit  # A report without replicates does without this import.

    return float(stdtrit(degrees_of_freedom, level))
