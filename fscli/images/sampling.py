"""Sampling images by class: for training batches, evaluation episodes and holdout sets."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from fscli.images.store import ImageStore

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


class ClassIndex:
    """The rows of each class, from labels in [0, classes)."""

    def __init__(self, labels: Indices) -> None:
        self.order = np.argsort(labels, kind="stable")
        self.sizes = np.bincount(labels)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def get_class_indices(self, label: int) -> Indices:
        return self.order[self.starts[label] : self.starts[label] + self.sizes[label]]

    def sample_classes(self, rng: np.random.Generator, episodes: int, ways: int) -> Indices:
        """[episodes, ways], distinct within an episode."""
        return _sample_distinct(rng, np.full(episodes, len(self.sizes)), ways)

    def sample_indices(self, rng: np.random.Generator, classes: Indices, count: int) -> Indices:
        """[..., count] distinct rows of each of the `classes`."""
        offsets = _sample_distinct(rng, self.sizes[classes], count)
        return self.order[self.starts[classes][..., None] + offsets]

    def sample_same_class_indices(
        self, rng: np.random.Generator, labels: Indices, count: int
    ) -> Indices:
        """[n, count] other rows of each row's class. A row alone in its class gets itself."""
        sizes, starts = self.sizes[labels, None], self.starts[labels, None]
        offsets = np.argsort(self.order)[:, None] - starts
        steps = 1 + (rng.random((len(labels), count)) * (sizes - 1)).astype(np.int64)
        return self.order[starts + (offsets + steps) % sizes]


def _sample_distinct(rng: np.random.Generator, limits: Indices, count: int) -> Indices:
    """It uses only `rng.random`, whose stream is the same in every version of NumPy."""
    choice_uniforms = rng.random((count, *limits.shape))
    return select_distinct(limits, choice_uniforms, rng.random((*limits.shape, count)))


def select_distinct(limits: Indices, choice_uniforms: NDArray, order_uniforms: NDArray) -> Indices:
    """[..., count] distinct integers below each limit, in random order, by Floyd's algorithm.

    The uniform variates have the shapes [count, ...] and [..., count].
    """
    count = len(choice_uniforms)
    maxima = np.add.outer(np.arange(-count, 0), limits)
    selected = (choice_uniforms * (maxima + 1)).astype(np.int64)
    for i in range(1, count):
        np.copyto(selected[i], maxima[i], where=(selected[:i] == selected[i]).any(axis=0))
    order = order_uniforms.argsort(axis=-1)
    return np.take_along_axis(np.moveaxis(selected, 0, -1), order, axis=-1)


def make_holdout_mask(labels: Indices, fraction: float) -> Mask:
    """A fixed random `fraction` of each class: at least one row, but never all of them."""
    shuffled = np.random.default_rng(0).random(len(labels)).argsort()
    index, mask = ClassIndex(labels[shuffled]), np.zeros(len(labels), bool)
    counts = np.minimum(np.maximum(np.round(fraction * index.sizes), 1), index.sizes - 1)
    offsets = np.arange(len(labels)) - index.starts.repeat(index.sizes)
    mask[shuffled[index.order]] = offsets < counts.repeat(index.sizes)
    return mask


def select_training_rows(store: "ImageStore", train_on: str, holdout: float) -> Indices:
    """The store's rows in the splits `train_on`, without the `holdout` of each base class."""
    parts = []
    for name in train_on.split("+"):
        split = store.splits[name]
        rows = np.arange(split.rows.start, split.rows.stop)
        has_holdout = holdout and name == "base"
        parts.append(rows[~make_holdout_mask(split.labels, holdout)] if has_holdout else rows)
    return np.concatenate(parts)
