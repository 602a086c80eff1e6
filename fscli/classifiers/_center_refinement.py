"""Class centers that move towards the queries assigned to them.

Shapes: E episodes, Q queries, W ways, R coordinates.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fscli.classifiers._interface import Episodes
from fscli.classifiers._math import (
    TINY,
    compute_class_means,
    compute_class_weights,
    compute_squared_distances,
)
from fscli.classifiers._row_space import RowSpace


def refine_centers(
    episodes: Episodes, assign: Callable[[Tensor], Tensor], steps: int, rate: float
) -> Tensor:
    """[E, W, D]: the centers after `steps` moves.

    `assign` turns squared distances [E, W, Q] into soft labels. Each move goes `rate` of the way
    to the mean of a class's support rows and its queries.
    """
    means = compute_class_means(episodes)
    rows = torch.cat([means, episodes.query], 1)
    # Distances ignore a shift, and float32 keeps more of them without the rows' common part.
    rows = RowSpace(rows.sub_(rows.mean(1, keepdim=True))).rows.contiguous()
    start, query = rows[:, : episodes.ways], rows[:, episodes.ways :]
    support_mass = compute_class_weights(episodes).sum(-1, keepdim=True)
    query_weights = query.new_zeros(len(query), episodes.ways, query.shape[1])

    def compute_centers(class_rows: Tensor, query_rows: Tensor) -> Tensor:
        """The centers, in which each query has its share and the class mean has the rest."""
        return torch.baddbmm(
            (1 - query_weights.sum(-1, keepdim=True)) * class_rows, query_weights, query_rows
        )

    for _ in range(steps):
        labels = assign(compute_squared_distances(compute_centers(start, query), query))
        query_weights.lerp_(
            labels / (support_mass + labels.sum(-1, keepdim=True)).clamp_min(TINY), rate
        )
    return compute_centers(means, episodes.query)


def count_elements_per_episode(episodes: Episodes) -> int:
    """The size of an episode's rows, for `map_in_chunks`."""
    return episodes.support[0].numel() + episodes.query[0].numel()
