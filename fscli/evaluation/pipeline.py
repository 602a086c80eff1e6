"""Transform → generate → classify, written once for validation, `eval-episodes` and `predict`.

Shapes: n rows, E episodes, W ways, K shots, Q queries, S support rows, M generated, D features.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.evaluation.transforms import Transform
from fscli.features.format import gather_rows
from fscli.features.generated import GeneratedSampler

BATCH_BYTES = {"cpu": 2**26}
ACCELERATOR_BATCH_BYTES = 2**29
MAX_QUERY_ELEMENTS = 2**24
MAX_TABLE_BYTES = 2**28
TABLE_CHUNK_ROWS = 1024

Weight = float | Literal["equal"]
"""The generated rows' share of a class's weight, or the papers' equal weight for every row."""


@dataclass(frozen=True)
class Pipeline:
    """Classifies episodes whose support rows are indices into `rows`."""

    rows: Tensor
    """[n, ...], untransformed: the classifier's `input_field` of each image, on any device."""
    device: torch.device
    transform: Transform
    classifier: Classifier
    sample_generated: GeneratedSampler | None = None
    """Indices [E, S] to untransformed generated features [E, S, M, D]."""
    generated_count: int = 0
    generated_weight: Weight = "equal"
    base_prototypes: Tensor | None = None
    """[B, D], transformed: B more classes after the ways of every episode, of one row each."""
    _table: Tensor | None = None
    """[n + n M, D]: the transformed rows, then the transformed generated features of each."""

    @functools.cached_property
    def _transformed(self) -> Tensor:
        """A head's input stays where it is, since it may be larger than the device's memory."""
        if not self.classifier.takes_features:
            return self.rows
        if self._table is not None:
            return self._table
        return self.transform(self.rows.to(self.device))

    def precompute_generated(self, support_row_count: int) -> "Pipeline":
        """Sample and transform each row's generated features once, if episodes reuse the rows."""
        count, row_count = self.generated_count, len(self.rows)
        is_worthwhile = support_row_count > 2 * row_count and self.generated_weight != 0
        fits = self.rows.nbytes * (1 + count) <= MAX_TABLE_BYTES
        if not (self.sample_generated and count and is_worthwhile and fits):
            return self
        table = self._transformed.new_empty(row_count * (1 + count), self.rows.shape[1])
        table[:row_count] = self._transformed
        generated = table[row_count:].unflatten(0, (row_count, count))
        chunk_size = max(1, TABLE_CHUNK_ROWS // count)
        for rows in torch.arange(row_count, device=self.device).split(chunk_size):
            generated[rows] = self.transform(self.sample_generated(rows[None]))[0]
        return replace(self, _table=table)

    def fit(
        self,
        indices: Tensor,
        labels: Tensor,
        weights: Tensor,
        ways: int,
        query: Tensor | None = None,
    ) -> State:
        """Fit to the support rows [E, S]. Only a transductive classifier sees `query` [E, Q, D]."""
        episodes = self._make_episodes(indices, labels, weights, ways)
        if query is not None:
            episodes = replace(episodes, query=self.transform(query))
        return self.classifier.fit_visible(episodes)

    def score(self, state: State, query: Tensor) -> Tensor:
        """Untransformed queries [E, Q, D] to scores [E, Q, W]."""
        return self.classifier.score(state, self.transform(query))

    def iterate_scores(
        self, indices: Tensor, labels: Tensor, weights: Tensor, ways: int, query: Tensor
    ) -> Iterator[Tensor]:
        """The scores [E, Q, W] of the rows `query` [E, Q], in chunks along Q if it is large."""
        episodes = self._make_episodes(indices, labels, weights, ways)
        if self.classifier.transductive:
            yield self.classifier(replace(episodes, query=self._gather(query)))
            return
        state = self.classifier.fit(episodes)
        chunk_size = MAX_QUERY_ELEMENTS // max(episodes.ways, self.rows[0].numel())
        for chunk in query.split(max(1, chunk_size), dim=1):
            yield self.classifier.score(state, self._gather(chunk))

    def __call__(self, support: Tensor, query: Tensor) -> Tensor:
        """Indices [E, W, K] and [E, Q] to scores [E, Q, W]."""
        count, ways, shots = support.shape
        labels = torch.arange(ways, device=self.device).repeat_interleave(shots).expand(count, -1)
        weights = torch.ones(labels.shape, device=self.device)
        chunks = self.iterate_scores(support.flatten(1), labels, weights, ways, query)
        return torch.cat(list(chunks), dim=1)

    def get_episode_batch_size(self, support_count: int, query_count: int) -> int:
        base_count = 0 if self.base_prototypes is None else len(self.base_prototypes)
        row_count = support_count * (1 + 3 * self.generated_count) + base_count + query_count
        row_bytes = max(self.rows[0].nbytes, 4 * (support_count + base_count))
        budget = BATCH_BYTES.get(self.device.type, ACCELERATOR_BATCH_BYTES)
        return max(1, budget // (row_count * row_bytes * self.classifier.memory_factor))

    def _gather(self, indices: Tensor) -> Tensor:
        return gather_rows(self._transformed, indices).to(self.device)

    def _make_episodes(
        self, indices: Tensor, labels: Tensor, weights: Tensor, ways: int
    ) -> Episodes:
        """Without queries."""
        count = self.generated_count
        if self.sample_generated is None or not count or self.generated_weight == 0:
            support = self._gather(indices)
        else:
            labels, weights = _append_generated_labels(
                labels, weights, count, self.generated_weight
            )
            if self._table is None:
                generated = self.transform(self.sample_generated(indices.to(self.device)))
                support = torch.cat([self._gather(indices), generated.flatten(1, 2)], dim=1)
            else:
                offsets = len(self.rows) + torch.arange(count, device=indices.device)
                generated_indices = (count * indices[..., None] + offsets).flatten(1)
                support = self._gather(torch.cat([indices, generated_indices], dim=1))
        episodes = Episodes(support, labels, weights, support[:, :0], ways)
        if self.base_prototypes is not None:
            episodes = _add_classes(episodes, self.base_prototypes)
        return episodes


def _add_classes(episodes: Episodes, prototypes: Tensor) -> Episodes:
    """Each new class has the mean total weight of the others."""
    count, total_ways = len(episodes.support), episodes.ways + len(prototypes)
    labels = torch.arange(episodes.ways, total_ways, device=prototypes.device).expand(count, -1)
    weights = (episodes.weights.sum(1, keepdim=True) / episodes.ways).expand_as(labels)
    return Episodes(
        torch.cat([episodes.support, prototypes.expand(count, -1, -1)], dim=1),
        torch.cat([episodes.labels, labels], dim=1),
        torch.cat([episodes.weights, weights], dim=1),
        episodes.query,
        total_ways,
    )


def _append_generated_labels(
    labels: Tensor, weights: Tensor, count: int, weight: Weight
) -> tuple[Tensor, Tensor]:
    """The labels and weights [E, S + S M] of the support and its `count` generated rows each.

    A share leaves each class's total weight as it was, so that a regularized classifier cannot
    gain merely from having more rows.
    """
    real, each = (1.0, 1.0) if weight == "equal" else (1 - weight, weight / count)
    return (
        torch.cat([labels, labels.repeat_interleave(count, dim=1)], dim=1),
        torch.cat([real * weights, each * weights.repeat_interleave(count, dim=1)], dim=1),
    )
