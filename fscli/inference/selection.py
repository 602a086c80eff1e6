"""Which images to label: cluster centers at first, then a mix of the unsure and the unfamiliar.

Shapes: N candidates, D features.
"""

import warnings

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fscli.inference.neighbor_graph import MIN_NODE_COUNT, NeighborGraph

MAX_CANDIDATES = 20_000
UNSURE_CANDIDATES_PER_PICK = 5
UNFAMILIAR_FRACTION = 1 / 3
KMEANS_RESTARTS = 5


def select_representatives(features: Tensor, budget: int) -> list[int]:
    """The image nearest the center of each of `budget` clusters, the largest cluster first."""
    rows = F.normalize(features, dim=1)
    if len(rows) >= MIN_NODE_COUNT:
        rows = NeighborGraph.fit(rows).embed_in_blocks(rows)
    return _find_cluster_centers(rows, budget)


def select_informative(
    features: Tensor, margins: Tensor | None, similarities: Tensor, budget: int
) -> list[int]:
    """Diverse images with a small margin, and some far from the support, which find new classes.

    `margins` [N] are between the two best classes, if there are two. `similarities` [N] are the
    cosines to the nearest support image.
    """
    rows = F.normalize(features, dim=1)
    criteria = [(similarities, budget)]
    if margins is not None:
        criteria = [(similarities, round(UNFAMILIAR_FRACTION * budget)), (margins, budget)]
    selected: list[int] = []
    for order, total in criteria:
        count, indices = total - len(selected), order.argsort(stable=True)
        indices = indices[~torch.isin(indices, torch.tensor(selected, dtype=torch.int64))]
        indices = indices[: UNSURE_CANDIDATES_PER_PICK * count]
        selected += indices[_find_cluster_centers(rows[indices], count)].tolist()
    return selected


def _find_cluster_centers(rows: Tensor, count: int) -> list[int]:
    if len(rows) <= count:
        return list(range(len(rows)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        restarts = KMEANS_RESTARTS if len(rows) * count <= 10**6 else 1
        clustering = KMeans(count, n_init=restarts, random_state=0).fit(rows.numpy())
    labels, centers = torch.tensor(clustering.labels_), torch.tensor(clustering.cluster_centers_)
    distances = (rows - centers[labels]).norm(dim=1)
    sizes = labels.bincount()
    # Equal rows can leave a cluster empty.
    clusters = [c for c in sizes.argsort(descending=True, stable=True) if sizes[c]]
    return [int(distances.masked_fill(labels != c, torch.inf).argmin()) for c in clusters]
