"""Transductive: LaplacianShot, which encourages neighboring queries to have the same label.

Ziko et al. 2020, "Laplacian Regularized Few-Shot Learning", algorithm 1: Y ← softmax(-D + λ G Y),
for squared distances D to BD-CSPN's prototypes and the queries' k-nearest-neighbor graph G. The
defaults are easyfsl's; all steps are taken, where it stops once converged. Scores are logits.

Shapes: E episodes, Q queries, D features, W ways.
"""

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import compute_norms, compute_squared_distances
from fscli.classifiers.bd_cspn import rectify_prototypes
from fscli.settings import Options

MAX_DISTANCES = 2**23


class LaplacianShot(Classifier):
    transductive = True

    class Settings(Options):
        k: int = Field(3, ge=1)
        """The size of a query's neighborhood, which counts the query itself, as in easyfsl."""
        regularization: float = Field(0.7, ge=0)
        """The weight of the Laplacian term: the paper's λ."""
        steps: int = Field(20, ge=0)
        """Bound-optimization updates of the assignments."""

    def fit(self, episodes: Episodes) -> State:
        return {"prototypes": rectify_prototypes(episodes)}

    def score(self, state: State, query: Tensor) -> Tensor:
        episode_count, query_count = query.shape[:2]
        # [W, E Q]: the softmax over a few classes is vectorized across all the queries.
        unary = -compute_squared_distances(state["prototypes"], query).transpose(0, 1).flatten(1)
        offsets = query_count * torch.arange(episode_count, device=query.device)[:, None, None]
        neighbors = _find_neighbors(query, min(self.settings.k, query_count) - 1) + offsets
        columns, logits = neighbors.flatten(0, 1).T.contiguous(), unary
        for _ in range(self.settings.steps):
            assignments, logits = logits.softmax(0), unary.clone()
            for column in columns:
                pairwise = assignments.gather(1, column.expand_as(assignments))
                logits.add_(pairwise, alpha=self.settings.regularization)
        return logits.T.unflatten(0, (episode_count, query_count))


def _find_neighbors(query: Tensor, count: int) -> Tensor:
    """[E, Q, count]: the nearest other queries of each."""
    negative_half_norms, parts = compute_norms(query).mT.square() / -2, []
    chunk_size = max(1, MAX_DISTANCES // query.shape[:2].numel())
    for start in range(0, query.shape[1], chunk_size):
        affinities = negative_half_norms.baddbmm(query[:, start : start + chunk_size], query.mT)
        affinities.diagonal(start, dim1=1, dim2=2).fill_(-torch.inf)
        nearest = affinities.new_empty(*affinities.shape[:2], count, dtype=torch.int64)
        for column in nearest.split(1, dim=2)[:count]:  # For a few, this is faster than topk.
            column.copy_(affinities.argmax(dim=2, keepdim=True))
            affinities.scatter_(2, column, -torch.inf)
        parts.append(nearest)
    return torch.cat(parts, dim=1)
