"""From scores to probabilities, and from probabilities to conformal prediction sets.

A few held-out images say little about the temperature, so most of it comes from a prior: a
log-linear function of each query's own scores, fitted on CUB's validation classes and on DTD,
with look-alike classes simulated by splitting a class in two.

Shapes: n images, W classes.
"""

import math

import torch
from torch import Tensor

from fscli.errors import UsageError

INTERCEPT, DISTANCE_SLOPE, SPREAD_SLOPE, COUNT_SLOPE, WAYS_SLOPE = 0.21, -0.55, -0.74, -0.57, 0.36
SMOOTHED_OFFSET = -0.75
"""Smoothing over unlabeled images widens the margins more than it raises the accuracy."""
PRIOR_SPREAD, MIN_DISTANCE = 0.08, 1e-4

LOG_SCALES = torch.linspace(-5, 5, 101)
LOG_SCALE_WIDTH = 0.15
"""Of a Student-t prior, whose heavy tails let the evidence win for another model or field."""
LABEL_NOISE = 1e-3
MAX_ROWS, BLOCK_ELEMENTS = 1000, 2**20

TEXT_WEIGHTS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
MIN_TEXT_EVIDENCE = 2.0
"""The log Bayes factor that the class names must earn, or their weight is 0."""
TEXT_REDUNDANCY = 0.4
"""How far a text weight of 1 lowers the log scale of the image logits, since they correlate."""


def compute_support_log_scale(counts: Tensor, is_smoothed: bool) -> Tensor:
    """The part of the log inverse temperature that depends on the classes' image counts [W]."""
    inverse_count = (1 / counts).mean()
    log_scale = INTERCEPT + WAYS_SLOPE * math.log(len(counts)) + COUNT_SLOPE * inverse_count
    return log_scale + is_smoothed * SMOOTHED_OFFSET


def compute_prior_logits(scores: Tensor, cosines: Tensor, support_log_scale: Tensor) -> Tensor:
    """`scores` [n, W] are in the units of `cosines` [n, W], which are to the class means.

    A margin counts for more close to a class mean, where a query has less noise. It counts for
    less where the other scores are widely spread, as they are if some classes look alike.
    """
    ways = scores.shape[1]
    margins = scores - scores.amax(dim=1, keepdim=True)
    distance = (1 - cosines.amax(dim=1)).clamp_min(MIN_DISTANCE)
    # The best class's margin is 0, so this is the sum of squared deviations of the others.
    scatter = margins.square().sum(dim=1) - margins.sum(dim=1).square() / max(ways - 1, 1)
    variance = (scatter.clamp_min(0) + 3 * PRIOR_SPREAD**2) / (ways + 1)
    log_scale = DISTANCE_SLOPE * distance.log() + SPREAD_SLOPE / 2 * variance.log()
    return margins * (support_log_scale + log_scale).exp()[:, None]


def fit_logit_weights(
    image_logits: Tensor, text_logits: Tensor | None, labels: Tensor
) -> tuple[float, float]:
    """The posterior means of the weights of held-out image logits and of text logits [n, W]."""
    rows = slice(None, None, len(labels) // MAX_ROWS + 1)
    image_logits, labels = image_logits[rows], labels[rows]

    def infer_scale(text_weight: float) -> tuple[float, float]:
        """The log evidence, and the posterior mean of the log scale."""
        log_scales = LOG_SCALES - TEXT_REDUNDANCY * text_weight
        text = 0 if text_logits is None else text_weight * text_logits[rows]
        blocks = log_scales.exp()[:, None, None].split(BLOCK_ELEMENTS // image_logits.numel() + 1)
        likelihoods = [_sum_log_likelihood(b * image_logits + text, labels) for b in blocks]
        joint = torch.cat(likelihoods) - 1.5 * ((LOG_SCALES / LOG_SCALE_WIDTH) ** 2 / 2).log1p()
        return float(joint.logsumexp(dim=0)), float(joint.softmax(dim=0) @ log_scales)

    baseline, log_scale = infer_scale(0)
    if text_logits is not None:
        evidence, log_scales = torch.tensor([infer_scale(w) for w in TEXT_WEIGHTS]).T
        if evidence.logsumexp(dim=0) - math.log(len(evidence)) > baseline + MIN_TEXT_EVIDENCE:
            posterior = evidence.softmax(dim=0)
            return math.exp(posterior @ log_scales), float(posterior @ torch.tensor(TEXT_WEIGHTS))
    return math.exp(log_scale), 0


def _sum_log_likelihood(logits: Tensor, labels: Tensor) -> Tensor:
    """For each of several matrices of logits [..., n, W]."""
    # The bound keeps subnormal numbers, which are slow, out of the softmax.
    margins = (logits - logits.amax(dim=-1, keepdim=True)).clamp_min(-50)
    probabilities = margins.softmax(dim=-1)[..., torch.arange(len(labels)), labels]
    return (probabilities + LABEL_NOISE / logits.shape[-1]).log().sum(dim=-1)


def get_conformal_rank(count: int, probability: float) -> int:
    """A new score is at most the one of this rank, from 1, among `count` with `probability`."""
    return math.ceil((count + 1) * probability - 1e-9)


def find_set_threshold(true_probabilities: Tensor, coverage: float) -> float:
    """The least probability of a class in a prediction set (Sadinle et al. 2019)."""
    count = len(true_probabilities)
    rank = get_conformal_rank(count, coverage)
    if rank > count:
        required = math.ceil(coverage / (1 - coverage) - 1e-9)
        raise UsageError(
            f"--coverage {coverage:g} needs {required} support images in classes with two or "
            f"more, and there are {count}. Add images, or lower the coverage."
        )
    return float(true_probabilities.sort(descending=True).values[rank - 1])
