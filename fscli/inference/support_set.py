"""The labeled images as tensors, and their division into folds for cross-validation.

Shapes: S support images, M generated features for each, D features, W classes.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_FOLDS = 20


@dataclass(frozen=True)
class SupportSet:
    features: Tensor  # [S, D], of unit length
    labels: Tensor  # [S], sorted, with every class present
    groups: Tensor  # [S], equal for near-copies
    generated: Tensor | None = None  # [S, M, D]

    @property
    def ways(self) -> int:
        return int(self.labels[-1]) + 1

    @functools.cached_property
    def weights(self) -> Tensor:
        """[S], which sum to 1 in each group."""
        return 1 / self.groups.bincount()[self.groups]

    @functools.cached_property
    def counts(self) -> Tensor:
        """[W], the groups in each class."""
        return self.labels.bincount(self.weights).round().long()

    @functools.cached_property
    def ranks(self) -> Tensor:
        """[S], the index of each image's group within its class."""
        indices = self.groups.unique(return_inverse=True)[1]
        return indices - (self.counts.cumsum(0) - self.counts)[self.labels]

    @property
    def is_testable(self) -> Tensor:
        """[S], whether the class remains if the image's group is held out."""
        return self.counts[self.labels] > 1

    @property
    def is_first_of_group(self) -> Tensor:
        return self.groups == torch.arange(len(self.groups))

    def compute_class_means(self) -> Tensor:
        sums = torch.zeros(self.ways, self.features.shape[1])
        sums.index_add_(0, self.labels, self.features * self.weights[:, None])
        return sums / self.counts[:, None]

    def iterate_folds(self) -> Iterator[tuple[Tensor, "SupportSet"]]:
        """The held-out rows and the remaining support, for each fold.

        A fold holds one group of every class, so that no class is at a disadvantage. Above
        `MAX_FOLDS` groups in a class, it holds several. A class's only group is in no fold.
        """
        folds = torch.where(self.is_testable, self.ranks % MAX_FOLDS, -1)
        for fold in range(int(folds.max()) + 1):
            keep = folds != fold
            generated = None if self.generated is None else self.generated[keep]
            rest = SupportSet(self.features[keep], self.labels[keep], self.groups[keep], generated)
            yield torch.nonzero(~keep)[:, 0], rest
