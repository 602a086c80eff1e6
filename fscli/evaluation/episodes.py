"""Episodes of a fixed shape, which depend only on the seed, the labels and any copies.

They are sampled in blocks of a fixed size, so a longer run begins with those of a shorter one.
Shapes: E episodes, S support rows and Q queries in an episode.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fscli.evaluation.copies import CopyIndex
from fscli.evaluation.episode_shape import EpisodeShape
from fscli.evaluation.results import Predictions
from fscli.evaluation.statistics import Accuracies, compute_episode_accuracies
from fscli.images.sampling import ClassIndex, Indices, select_distinct

BLOCK_SIZE = 256
MAX_CHUNK_ROWS = 2**21
"""A block of large episodes is sampled in chunks, which changes none of its episodes."""


class EpisodeGroup(NamedTuple):
    """Episodes that can be classified in one batch."""

    ways: int
    support: NDArray  # [E, S], rows
    labels: NDArray  # [E, S], ways; -1 for padding
    query: NDArray  # [E, Q], rows
    offsets: NDArray  # [E], of each episode's first query in the flattened predictions


@dataclass(frozen=True)
class EpisodeIndices:
    classes: NDArray[np.int32]  # [E, ways], labels
    support: NDArray[np.int32]  # [E, ways, shots], rows of the split
    query: NDArray[np.int32]  # [E, ways, queries], rows of the split
    truth: NDArray[np.int16]  # [E, ways, queries], the way of each query

    def list_groups(self) -> list[EpisodeGroup]:
        count, ways, shots = self.support.shape
        support, query = self.support.reshape(count, -1), self.query.reshape(count, -1)
        labels = np.broadcast_to(np.arange(ways).repeat(shots), support.shape)
        return [EpisodeGroup(ways, support, labels, query, np.arange(count) * query.shape[1])]

    def compute_accuracies(self, predictions: Predictions) -> Accuracies:
        return compute_episode_accuracies(predictions, self.truth)

    def summarize(self, predictions: Predictions) -> dict[str, float]:
        """What the protocol adds to a result's summary."""
        return {}


def sample_episodes(
    labels: Indices,
    shape: EpisodeShape,
    episodes: int,
    seed: int,
    duplicate_groups: Indices | None = None,
) -> EpisodeIndices:
    """An episode changes for `duplicate_groups` only if a query is a copy of a support image."""
    copies = CopyIndex(labels, duplicate_groups)
    available = copies.count_available_queries(shape.shots)
    classes = np.empty((episodes, shape.ways), np.int32)
    support = np.empty((*classes.shape, shape.shots), np.int32)
    query = np.empty((*classes.shape, shape.queries), np.int32)
    truth = np.empty(query.shape, np.int16)
    arrays: list[NDArray] = [classes, support, query, truth]
    start = 0
    while start < episodes:
        rng = np.random.default_rng([seed, start // BLOCK_SIZE])
        count = min(BLOCK_SIZE, episodes - start)
        for chunk in _iterate_block(copies.classes, available, shape, count, rng):
            indices = slice(start, start + len(chunk[0]))
            for array, values in zip(arrays, chunk, strict=True):
                array[indices] = values
            for episode in start + copies.find_conflicts(support[indices], query[indices]):
                episode_rng = np.random.default_rng([seed, episode, 1])
                copies.resolve_conflicts(support[episode], query[episode].ravel(), episode_rng)
            start = indices.stop
    return EpisodeIndices(*arrays)


def _iterate_block(
    index: ClassIndex, available: Indices, shape: EpisodeShape, count: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray, ...]]:
    """The arrays of `EpisodeIndices` for the first `count` episodes of a block, in chunks."""
    ways, shots, total = shape.ways, shape.shots, shape.ways * shape.queries
    max_queries = min(total, int(index.sizes.max()) - shots) if shape.imbalance else shape.queries
    depth = shots + max_queries
    block_classes = index.sample_classes(rng, BLOCK_SIZE, ways)
    uniforms = _UniformReader(rng, 2 * depth * block_classes.size)
    if shape.imbalance:
        shares = rng.dirichlet([shape.imbalance] * ways, BLOCK_SIZE).clip(min=1e-12)
    chunk_size = max(1, MAX_CHUNK_ROWS // (ways * depth))
    for start in range(0, count, chunk_size):
        chunk = slice(start, min(start + chunk_size, count))
        classes, sizes = block_classes[chunk], index.sizes[block_classes[chunk]]
        starts = (i * block_classes.size + start * ways for i in range(depth))
        choices = np.stack([uniforms.read(i, classes.shape) for i in starts])
        orders = uniforms.read(depth * (block_classes.size + start * ways), (*classes.shape, depth))
        offsets = select_distinct(np.maximum(sizes, depth), choices, orders)
        if sizes.min() < depth:  # The offsets past a small class go last, and are never used.
            order = (offsets >= sizes[..., None]).argsort(axis=-1, kind="stable")
            offsets = np.take_along_axis(offsets, order, axis=-1) % sizes[..., None]
        rows = index.order[index.starts[classes][..., None] + offsets]
        support, query = rows[..., :shots], rows[..., shots:]
        truth = np.broadcast_to(np.arange(ways)[:, None], query.shape)
        if shape.imbalance:
            # Queries of each class arrive at the rate of its share, and the first to arrive are
            # taken: a multinomial draw that never asks a class for more images than it has.
            arrivals = rng.exponential(1 / shares[chunk, :, None], query.shape).cumsum(axis=-1)
            arrivals[np.arange(max_queries) >= available[classes][..., None]] = np.inf
            first = np.sort(arrivals.reshape(len(rows), -1).argsort(axis=1)[:, :total], axis=1)
            query = np.take_along_axis(query.reshape(len(rows), -1), first, axis=1)
            query, truth = (x.reshape(len(rows), ways, -1) for x in (query, first // max_queries))
        yield classes, support, query, truth


class _UniformReader:
    """Random access to the next `count` values of `rng.random`, which `rng` then skips."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        assert isinstance(rng.bit_generator, np.random.PCG64)
        self._state, self._bits = rng.bit_generator.state, np.random.PCG64(0)
        rng.bit_generator.advance(count)

    def read(self, offset: int, shape: tuple[int, ...]) -> NDArray[np.float64]:
        self._bits.state = self._state
        return np.random.Generator(self._bits.advance(offset)).random(shape)
