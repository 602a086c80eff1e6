"""Cosine similarity to each class's mean.

The nearest-prototype rule of Snell et al. 2017, "Prototypical Networks for Few-shot Learning",
with the cosine that MFGN uses in place of their distance. The mean is weighted.
"""

from fscli.classifiers._interface import CosineClassifier, Episodes, State
from fscli.classifiers._math import compute_class_means, compute_norms


class Prototype(CosineClassifier):
    has_dense_labels = False

    def fit(self, episodes: Episodes) -> State:
        means = compute_class_means(episodes)
        return {"weight": means / compute_norms(means)}
