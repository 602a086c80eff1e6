"""Means over episodes with their 95% intervals, in percent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Accuracies = NDArray[np.float64]
"""[episodes], in percent."""


class Estimate(NamedTuple):
    mean: float
    ci95: float


def compute_episode_accuracies(predictions: NDArray, truth: NDArray) -> Accuracies:
    """From two arrays of way numbers, whose first dimension is the episode."""
    return 100 * (predictions == truth).reshape(len(truth), -1).mean(axis=1)


def estimate_mean(values: NDArray[np.float64]) -> Estimate:
    """The mean and 1.96 standard errors. Give differences of accuracies to pair two results."""
    return Estimate(float(values.mean()), float(1.96 * values.std(ddof=1) / np.sqrt(len(values))))
