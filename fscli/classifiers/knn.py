"""A vote of the k nearest support rows, by Euclidean distance.

Cover and Hart 1967, "Nearest neighbor pattern classification". A row's weight is its vote, and a
score is a class's share of the votes. A tie goes to the class with the nearest row, where
scikit-learn gives it to the first class.
"""

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import TINY, compute_class_weights, compute_squared_distances
from fscli.settings import Options

TIE_BREAK = 1e-4
MAX_DISTANCES = 2**23


class Knn(Classifier):
    class Settings(Options):
        k: int = Field(1, ge=1)
        """How many neighbors vote."""

    def fit(self, episodes: Episodes) -> State:
        return {"support": episodes.support, "votes": compute_class_weights(episodes).mT}

    def score(self, state: State, query: Tensor) -> Tensor:
        parts = query.split(max(1, MAX_DISTANCES // state["votes"].shape[:2].numel()), dim=1)
        return torch.cat([_count_votes(state, part, self.settings.k) for part in parts], dim=1)


def _count_votes(state: State, query: Tensor, k: int) -> Tensor:
    weights, support_labels = state["votes"].max(dim=-1)
    distances = compute_squared_distances(query, state["support"])  # [E, Q, S]
    distances += torch.where(weights > 0, 0, torch.inf)[:, None]
    if k == 1:  # Several times faster than topk.
        nearest = distances.argmin(-1, keepdim=True)
    else:
        nearest = distances.topk(min(k, distances.shape[-1]), largest=False).indices
    labels = support_labels[:, None].expand_as(distances).gather(-1, nearest)
    votes = weights[:, None].expand_as(distances).gather(-1, nearest)
    shares = votes / votes.sum(-1, keepdim=True).clamp_min(TINY)

    scores = query.new_zeros(*query.shape[:2], state["votes"].shape[-1])
    bonus = torch.linspace(TIE_BREAK, 0, nearest.shape[-1], device=query.device) * shares.sign()
    return scores.scatter_reduce_(-1, labels, bonus, "amax").scatter_add_(-1, labels, shares)
