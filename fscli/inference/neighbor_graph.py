"""What unlabeled images teach: a metric, a graph to smooth over, and better class means.

This is VTL's idea without base classes: differences between mutual nearest neighbors stand in for
the variance within a class. The constants were chosen on CUB's validation classes and on DTD.

Shapes: N unlabeled images, D features, W classes, K neighbors.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOR_COUNT = 10
MIN_NODE_COUNT, MAX_NODE_COUNT = NEIGHBOR_COUNT + 2, 5000
SHRINKAGE_NODES_PER_DIMENSION = 3
SMOOTHING_RATE, SMOOTHING_STEPS, NEIGHBOR_EXPONENT = 0.5, 3, 3
COPY_RADIUS = 0.1
"""Within this fraction of a node's radius, an image is that node or a copy, and no neighbor."""
KMEANS_STEPS, KMEANS_EXPONENT, KMEANS_WEIGHT = 5, 5, 6
MIN_DISTANCE = 1e-6
BLOCK_SIZE = 1024


@dataclass(frozen=True)
class NeighborGraph:
    whitening: Tensor  # [D, D]
    nodes: Tensor  # [N, D], whitened and of unit length
    radii: Tensor  # [N], the cosine distance to the K-th neighbor
    values: Tensor  # [N, D], the nodes after all smoothing steps but the last

    @classmethod
    def fit(cls, features: Tensor) -> "NeighborGraph":
        whitening = _fit_whitening(features)
        nodes = F.normalize(features @ whitening, dim=1)
        radii = (1 - _find_neighbors(nodes)[0][:, -1]).clamp_min(MIN_DISTANCE)
        graph = cls(whitening, nodes, radii, nodes)
        for _ in range(SMOOTHING_STEPS - 1):
            graph = cls(whitening, nodes, radii, graph.embed_in_blocks(features))
        return graph

    def embed(self, features: Tensor) -> Tensor:
        """Whiten [n, D], and move each row toward its neighbors. No row affects another."""
        rows = F.normalize(features @ self.whitening, dim=1)
        distances = (1 - rows @ self.nodes.T).clamp_min(MIN_DISTANCE)
        distances = torch.where(distances < COPY_RADIUS * self.radii, 2.0, distances)
        distances, indices = distances.topk(NEIGHBOR_COUNT, largest=False)
        weights = (-NEIGHBOR_EXPONENT * distances.log()).softmax(dim=1)
        # An image outside its neighbors' radii, as of a rare class, stays closer to where it is.
        weights = SMOOTHING_RATE * weights * (self.radii[indices] / distances).clamp_max(1)
        pull = (weights[..., None] * self.values[indices]).sum(dim=1)
        return F.normalize((1 - weights.sum(dim=1, keepdim=True)) * rows + pull, dim=1)

    def embed_in_blocks(self, features: Tensor) -> Tensor:
        return torch.cat([self.embed(block) for block in features.split(BLOCK_SIZE)])


def refine_class_means(means: Tensor, counts: Tensor, unlabeled: Tensor) -> tuple[Tensor, Tensor]:
    """Soft k-means with learned class shares. Returns the means [W, D] and their new counts [W].

    A class's unlabeled images weigh at most `KMEANS_WEIGHT` / count² labeled ones, since with
    several labels a rare class loses more by absorbing its neighbors than a common one gains.
    """
    limits, refined, log_shares = KMEANS_WEIGHT / counts**2, means, torch.zeros(len(means))
    for _ in range(KMEANS_STEPS):
        distances = (1 - unlabeled @ F.normalize(refined, dim=1).T).clamp_min(MIN_DISTANCE)
        memberships = (log_shares - KMEANS_EXPONENT * distances.log()).softmax(dim=1)
        sizes = memberships.sum(dim=0)
        rates, log_shares = limits / (sizes + limits), sizes.log1p()
        totals = counts + rates * sizes
        sums = counts[:, None] * means + rates[:, None] * (memberships.T @ unlabeled)
        refined = sums / totals[:, None]
    return refined, totals


def _find_neighbors(features: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and the indices [N, K] of each row's nearest other rows."""
    found = []
    for start in range(0, len(features), BLOCK_SIZE):
        cosines = features[start : start + BLOCK_SIZE] @ features.T
        cosines.diagonal(start).fill_(-2)
        found.append(cosines.topk(NEIGHBOR_COUNT))
    return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])


def _fit_whitening(features: Tensor) -> Tensor:
    """Only mutual neighbors count: the others link a rare class to a common one."""
    count, dimensions = features.shape
    indices = _find_neighbors(features)[1]
    rows = torch.arange(count)[:, None]
    is_edge = (indices[indices] == rows[..., None]).any(dim=2) & (indices > rows)
    differences = features[rows.expand_as(indices)[is_edge]] - features[indices[is_edge]]
    shrinkage = 1 + SHRINKAGE_NODES_PER_DIMENSION * dimensions / count
    scatter = differences.T @ differences
    relative = scatter / scatter.diagonal().mean().clamp_min(MIN_DISTANCE**2)
    return torch.linalg.cholesky((relative + shrinkage * torch.eye(dimensions)).inverse())
