"""Episodes of variable ways and shots, stored flat with offsets.

Triantafillou et al. 2020, "Meta-Dataset", section 3.2. Classes are sampled uniformly, as it does
for every data set but ImageNet and Omniglot, whose hierarchies it follows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fscli.errors import UsageError, format_truncated_list
from fscli.evaluation.copies import CopyIndex
from fscli.evaluation.episode_shape import check_row_count
from fscli.evaluation.episodes import EpisodeGroup
from fscli.evaluation.results import Predictions
from fscli.evaluation.statistics import Accuracies
from fscli.images.sampling import ClassIndex, Indices

MIN_WAYS, MAX_WAYS = 5, 50
MAX_QUERIES = 10
MAX_SUPPORT_SIZE = 500
MAX_CLASS_CONTRIBUTION = 100


@dataclass(frozen=True)
class VariableEpisodes:
    """Episode e has `classes[class_offsets[e] : class_offsets[e + 1]]`, and likewise the rest."""

    classes: NDArray[np.int32]
    support: NDArray[np.int32]
    support_ways: NDArray[np.int16]
    query: NDArray[np.int32]
    truth: NDArray[np.int16]
    class_offsets: Indices
    support_offsets: Indices
    query_offsets: Indices

    def list_groups(self) -> list[EpisodeGroup]:
        """Only the support is padded: a transductive classifier would see padded queries."""
        sizes, groups = np.diff(self.support_offsets), []
        shapes = np.stack([np.diff(self.class_offsets), np.diff(self.query_offsets)], axis=1)
        for ways, query_count in np.unique(shapes, axis=0).tolist():
            members = np.flatnonzero((shapes == (ways, query_count)).all(axis=1))
            columns = np.arange(sizes[members].max())
            is_real = columns < sizes[members, None]
            slots = self.support_offsets[members, None] + columns * is_real
            labels = np.where(is_real, self.support_ways[slots], -1)
            offsets = self.query_offsets[members]
            query = self.query[offsets[:, None] + np.arange(query_count)]
            groups.append(EpisodeGroup(ways, self.support[slots], labels, query, offsets))
        return groups

    def compute_accuracies(self, predictions: Predictions) -> Accuracies:
        correct = np.add.reduceat(predictions == self.truth, self.query_offsets[:-1], dtype=int)
        return 100 * correct / np.diff(self.query_offsets)

    def summarize(self, predictions: Predictions) -> dict[str, float]:
        ways = np.diff(self.class_offsets)
        shots = np.diff(self.support_offsets) / ways
        return {"mean_ways": float(ways.mean()), "mean_shots": float(shots.mean())}


def check_variable_episodes(
    labels: Indices,
    class_names: list[str],
    split: str,
    episodes: int,
    duplicate_groups: Indices | None,
) -> None:
    check_row_count(episodes * (MAX_SUPPORT_SIZE + MAX_WAYS * MAX_QUERIES))
    distinct_rows = CopyIndex(labels, duplicate_groups).first_rows
    sizes = np.bincount(labels[distinct_rows], minlength=len(class_names))
    if len(sizes) < MIN_WAYS:
        raise UsageError(
            f"--protocol meta-dataset needs {MIN_WAYS} classes, but the {split} split has "
            f"{len(sizes)}."
        )
    if small := [f"{class_names[c]} ({sizes[c]})" for c in np.flatnonzero(sizes < 2)]:
        raise UsageError(
            f"--protocol meta-dataset needs 2 distinct images of each class, but in the {split} "
            f"split these have fewer: {format_truncated_list(small)}."
        )


def sample_variable_episodes(
    labels: Indices, episodes: int, seed: int, duplicate_groups: Indices | None = None
) -> VariableEpisodes:
    """Of each group of copies, only the first row is used."""
    rows = np.sort(CopyIndex(labels, duplicate_groups).first_rows)
    index = ClassIndex(labels[rows])
    sampled = (_sample_episode(index, np.random.default_rng([seed, e, 2])) for e in range(episodes))
    columns = list(zip(*sampled, strict=True))
    classes, support, support_ways, query, truth = map(np.concatenate, columns)
    offsets = (np.cumsum([0, *map(len, columns[i])]) for i in (0, 1, 3))
    return VariableEpisodes(
        classes.astype(np.int32),
        rows.astype(np.int32)[support],
        support_ways,
        rows.astype(np.int32)[query],
        truth,
        *offsets,
    )


def _sample_episode(index: ClassIndex, rng: np.random.Generator) -> tuple[NDArray, ...]:
    ways = MIN_WAYS + int(rng.random() * (min(MAX_WAYS, len(index.sizes)) - MIN_WAYS + 1))
    classes = rng.random(len(index.sizes)).argsort()[:ways]
    sizes = index.sizes[classes]
    queries = min(MAX_QUERIES, sizes.min() // 2)
    remaining, beta = sizes - queries, 1 - rng.random()
    contributions = np.ceil(beta * np.minimum(MAX_CLASS_CONTRIBUTION, remaining))
    support_size = min(MAX_SUPPORT_SIZE, contributions.sum())
    weights = sizes * 2 ** (2 * rng.random(ways) - 1)  # exp(α), α uniform in [log 0.5, log 2)
    shots = np.minimum((weights / weights.sum() * (support_size - ways)).astype(int) + 1, remaining)
    support, query = [], []
    for label, size, count in zip(classes, sizes, shots, strict=True):
        rows = index.get_class_indices(label)[rng.random(size).argsort()]
        support.append(rows[:count])
        query.append(rows[count : count + queries])
    way_numbers = np.arange(ways, dtype=np.int16)
    support_ways, truth = way_numbers.repeat(shots), way_numbers.repeat(queries)
    return classes, np.concatenate(support), support_ways, np.concatenate(query), truth
