"""Keeping the copies of an episode's support images out of its queries."""

import numpy as np
from numpy.typing import NDArray

from fscli.errors import UsageError
from fscli.images.sampling import ClassIndex, Indices

ALLOW_COPIES = "If they are distinct images, add --set exclude_copies=false."


def has_copies(duplicate_groups: Indices | None) -> bool:
    """Whether two of these rows are copies of each other."""
    if duplicate_groups is None:
        return False
    groups = duplicate_groups[duplicate_groups >= 0]
    return len(np.unique(groups)) < len(groups)


class CopyIndex:
    """Identifies the rows of a split that show the same image."""

    def __init__(self, labels: Indices, duplicate_groups: Indices | None) -> None:
        self.labels, self.classes = labels, ClassIndex(labels)
        own_keys = -1 - np.arange(len(labels))
        groups = own_keys if duplicate_groups is None else duplicate_groups
        keys = np.where(groups >= 0, groups, own_keys)
        _, self.first_rows, self.images, counts = np.unique(keys, True, True, True)
        self.copy_counts = counts[self.images]
        """[n], 1 for a row without a copy. `images` has one number for all copies."""

    def count_available_queries(self, shots: int) -> Indices:
        """For each class, its queries if the support takes the images with the fewest copies."""
        available = self.classes.sizes - shots
        for label in np.unique(self.labels[self.copy_counts > 1]):
            rows = self.classes.get_class_indices(label)
            support = rows[np.lexsort((self.images[rows], self.copy_counts[rows]))[:shots]]
            available[label] = np.isin(self.images[rows], self.images[support], invert=True).sum()
        return available

    def find_conflicts(self, support: NDArray, query: NDArray) -> Indices:
        """The episodes of [E, ...] rows in which a query is a copy of a support image."""
        keys = []
        for rows in (support.reshape(len(support), -1), query.reshape(len(query), -1)):
            episodes, columns = (self.copy_counts[rows] > 1).nonzero()
            keys.append(episodes * len(self.images) + self.images[rows[episodes, columns]])
        return np.unique(np.intersect1d(*keys) // len(self.images))

    def resolve_conflicts(self, support: NDArray, query: NDArray, rng: np.random.Generator) -> None:
        """Modify one episode's `support` [ways, shots] and `query` [Q] in place.

        Only the conflicting queries change, unless their classes have too few other images.
        """
        if self._replace_queries(support, query, rng):
            return
        for way in np.flatnonzero((self.copy_counts[support] > 1).any(axis=1)):
            rows = self.classes.get_class_indices(self.labels[support[way, 0]])
            images = np.unique_inverse(self.images[rows]).inverse_indices
            order = np.lexsort((rng.random(len(rows))[images], self.copy_counts[rows]))
            support[way] = rows[order[: support.shape[1]]]
        if not self._replace_queries(support, query, rng):
            raise UsageError(
                "Too many images are copies of images in other classes to fill an episode's "
                f"queries. Remove the copies, or lower --queries. {ALLOW_COPIES}"
            )

    def _replace_queries(self, support: NDArray, query: NDArray, rng: np.random.Generator) -> bool:
        excluded = self.images[support]
        conflicts = np.flatnonzero(np.isin(self.images[query], excluded))
        labels = self.labels[query[conflicts]]
        for label in np.unique(labels):
            slots, rows = conflicts[labels == label], self.classes.get_class_indices(label)
            free = rows[~np.isin(self.images[rows], excluded) & ~np.isin(rows, query)]
            if len(free) < len(slots):
                return False
            query[slots] = free[rng.random(len(free)).argsort()[: len(slots)]]
        return True
