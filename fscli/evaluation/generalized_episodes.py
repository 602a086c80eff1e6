"""Generalized few-shot episodes: queries of base and novel classes, among all of those classes.

An episode's classes are its novel ways, then every base class. Its score is the harmonic mean of
its accuracies on the novel queries and on equally many base queries.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fscli.errors import UsageError, format_truncated_list
from fscli.evaluation.episodes import EpisodeGroup, EpisodeIndices
from fscli.evaluation.results import Predictions
from fscli.evaluation.statistics import Accuracies
from fscli.features.format import FeatureSplit
from fscli.images.sampling import ClassIndex, Indices, make_holdout_mask

QUERY_FRACTION = 0.2
"""Of a base class of which the model was trained on no image."""


@dataclass(frozen=True)
class GeneralizedEpisodes(EpisodeIndices):
    """`truth` is [E, 2, ways × queries]: novel, then base. Base class c is way `ways + c`."""

    base_query: NDArray[np.int32]  # [E, ways × queries], rows of the base split
    novel_row_count: int
    """In a group's queries, the rows of the base split are numbered after these."""

    def list_groups(self) -> list[EpisodeGroup]:
        (group,) = super().list_groups()
        query = np.concatenate([group.query, self.novel_row_count + self.base_query], axis=1)
        return [group._replace(query=query, offsets=2 * group.offsets)]

    def compute_accuracies(self, predictions: Predictions) -> Accuracies:
        novel, base = 100 * (predictions == self.truth).mean(axis=2).T
        return 2 * novel * base / np.maximum(novel + base, 1e-12)

    def summarize(self, predictions: Predictions) -> dict[str, float]:
        novel, base = 100 * (predictions == self.truth).mean(axis=(0, 2))
        return {"novel_accuracy": float(novel), "base_accuracy": float(base)}


def partition_base_rows(base: FeatureSplit, novel: FeatureSplit) -> tuple[Indices, Indices]:
    """The base rows that represent their classes, and those that may be queries."""
    if base.trained is None:
        raise UsageError(
            "--protocol generalized needs to know which base images the model was trained on. "
            "Extract the features with its training data in the workspace or, in a feature file, "
            "give the base split a boolean array 'trained'."
        )
    is_trained_class = np.bincount(base.labels, base.trained) > 0
    is_support = np.where(
        is_trained_class[base.labels], base.trained, ~make_holdout_mask(base.labels, QUERY_FRACTION)
    )
    is_query = ~is_support
    if (groups := base.duplicate_groups) is not None:
        novel_groups = groups[:0] if novel.duplicate_groups is None else novel.duplicate_groups
        is_query &= (groups < 0) | ~np.isin(groups, np.r_[groups[is_support], novel_groups])
    if len(empty := np.flatnonzero(np.bincount(base.labels, is_query) == 0)):
        names = format_truncated_list([base.class_names[label] for label in empty])
        raise UsageError(
            "--protocol generalized needs base images that the model was not trained on, but "
            f"these classes have none: {names}. Run `fscli pretrain --set holdout=0.1`."
        )
    return np.flatnonzero(is_support), np.flatnonzero(is_query)


def add_base_queries(
    episodes: EpisodeIndices, base: FeatureSplit, novel: FeatureSplit, seed: int
) -> GeneralizedEpisodes:
    """Each base query is a random held-out image of a random base class."""
    _, rows = partition_base_rows(base, novel)
    index = ClassIndex(base.labels[rows])
    count, ways, queries = episodes.query.shape
    uniforms = np.random.default_rng([seed, 0, 3]).random((count, 2, ways * queries))
    labels = (uniforms[:, 0] * len(index.sizes)).astype(np.int32)
    offsets = (uniforms[:, 1] * index.sizes[labels]).astype(np.int32)
    base_query = rows[index.order[index.starts[labels] + offsets]].astype(np.int32)
    truth = np.stack([episodes.truth.reshape(count, -1), ways + labels], axis=1).astype(np.int16)
    return GeneralizedEpisodes(
        episodes.classes, episodes.support, episodes.query, truth, base_query, len(novel.labels)
    )
