"""Transductive: BD-CSPN, class means rectified by the queries nearest to them.

Liu, Song and Qin 2020, "Prototype Rectification for Few-Shot Learning". As in easyfsl, every query
is pseudo-labeled, where the paper keeps the most confident few. Scores are cosines.

Shapes: E episodes, S support rows, Q queries, D features, W ways.
"""

import torch
from torch import Tensor

from fscli.classifiers._interface import TINY, CosineClassifier, Episodes, State
from fscli.classifiers._math import (
    compute_class_means,
    compute_class_weights,
    compute_norms,
    normalize_weights,
)


class BdCspn(CosineClassifier):
    transductive = True

    def fit(self, episodes: Episodes) -> State:
        prototypes = rectify_prototypes(episodes)
        return {"weight": prototypes / compute_norms(prototypes)}


def rectify_prototypes(episodes: Episodes) -> Tensor:
    """[E, W, D]: the mean of a class's support and shifted queries, weighted by exp(cosine)."""
    support, query = episodes.support, episodes.query
    means = compute_class_means(episodes)
    directions = means / compute_norms(means)
    # The paper's ξ moves the queries' mean onto the support's. It is applied to their products.
    shift = normalize_weights(episodes.weights) @ support - query.mean(dim=1, keepdim=True)
    probes = torch.cat([directions, shift], dim=1)
    products, shift_products = probes @ query.mT, probes @ shift.mT
    squared_norms = compute_norms(query).mT.square() + 2 * products[:, -1:] + shift_products[:, -1:]
    query_cosines = (products + shift_products)[:, :-1] * squared_norms.clamp_min(TINY).rsqrt()

    nearest, pseudo_labels = query_cosines.clamp_(-1, 1).max(dim=1, keepdim=True)
    query_weights = torch.zeros_like(query_cosines).scatter_(1, pseudo_labels, nearest.exp())
    support_cosines = directions @ support.mT / compute_norms(support).mT
    support_weights = compute_class_weights(episodes) * support_cosines.exp()
    query_totals = query_weights.sum(-1, keepdim=True)
    sums = (support_weights @ support).baddbmm_(query_weights, query).addcmul_(query_totals, shift)
    return sums / (support_weights.sum(-1, keepdim=True) + query_totals).clamp_min(TINY)
