"""Squared Euclidean distance to each class's mean.

Snell et al. 2017, "Prototypical Networks for Few-shot Learning". The mean is weighted.
"""

from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import compute_class_means, compute_squared_distances


class Euclidean(Classifier):
    has_dense_labels = False

    def fit(self, episodes: Episodes) -> State:
        return {"means": compute_class_means(episodes)}

    def score(self, state: State, query: Tensor) -> Tensor:
        return -compute_squared_distances(query, state["means"])
