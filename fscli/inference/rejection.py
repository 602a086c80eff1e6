"""The thresholds of `unknown`: how near a known image is to the support, for each class size.

The nearest of 40 images is nearer than the nearest of one, so each class size gets its own
threshold, from held-out images against a support that is cut to that size.
"""

import math

import torch
from torch import Tensor

from fscli.inference.calibration import get_conformal_rank
from fscli.inference.support_set import SupportSet

MAX_ROWS = 2000
MIN_DISTANCE, MAX_DISTANCE = 1e-6, 0.98
PRIOR_DEVIATION, PRIOR_COUNT = 0.45, 4
"""Of the logit of the cosine distance to the nearest image."""


def fit_similarity_thresholds(support: SupportSet, false_rejection_rate: float) -> Tensor:
    """[S]. A query is known if its cosine to any support image reaches that image's threshold."""
    rows = torch.nonzero(support.is_testable & support.is_first_of_group)[:, 0]
    counts, thresholds = support.counts[support.labels], torch.empty(len(support.labels))
    for size in support.counts.unique().tolist():
        held_out = rows[counts[rows] >= size]
        held_out = held_out[:: len(held_out) // MAX_ROWS + 1]
        # Each held-out image meets the next `size` groups of every class, in cyclic order.
        is_visible = (support.ranks - support.ranks[held_out, None] - 1) % counts < size
        is_visible &= support.groups != support.groups[held_out, None]
        cosines = (support.features[held_out] @ support.features.T).masked_fill_(~is_visible, -1)
        distances = (1 - cosines.amax(dim=1)).clamp_min(MIN_DISTANCE)
        thresholds[counts == size] = 1 - _bound_distance(distances, 1 - false_rejection_rate)
    return thresholds


def _bound_distance(distances: Tensor, probability: float) -> float:
    """An order statistic or, if there are too few for that, a logit-normal prediction bound."""
    count = len(distances)
    rank = get_conformal_rank(count, probability)
    if rank <= count:
        return float(distances.kthvalue(rank).values)
    from scipy.special import stdtrit

    logits, degrees_of_freedom = distances.clamp_max(MAX_DISTANCE).logit(), count - 1 + PRIOR_COUNT
    scatter = float((logits - logits.mean()).square().sum()) + PRIOR_COUNT * PRIOR_DEVIATION**2
    deviation = math.sqrt(scatter / degrees_of_freedom * (1 + 1 / count))
    bound = float(logits.mean()) + stdtrit(degrees_of_freedom, probability) * deviation
    return max(float(distances.max()), 1 / (1 + math.exp(-bound)))
