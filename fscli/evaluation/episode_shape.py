"""The shape of an episode, and whether a split has enough images for it."""

from dataclasses import dataclass, replace

import numpy as np

from fscli.errors import UsageError, format_truncated_list
from fscli.evaluation.copies import ALLOW_COPIES, CopyIndex
from fscli.images.sampling import Indices

MAX_ROWS = 200_000_000


@dataclass(frozen=True)
class EpisodeShape:
    ways: int
    shots: int
    queries: int
    imbalance: float = 0
    """0 for equally many queries of each class, else a Dirichlet concentration for their shares."""

    def check(
        self,
        labels: Indices,
        class_names: list[str],
        split: str,
        episodes: int,
        duplicate_groups: Indices | None = None,
    ) -> None:
        check_row_count(episodes * self.ways * (self.shots + self.queries))
        sizes, required = np.bincount(labels), self.shots + self.queries
        if len(sizes) < self.ways:
            raise UsageError(
                f"A {self.ways}-way episode needs {self.ways} classes, but the {split} split has "
                f"{len(sizes)}. Lower --ways."
            )
        if small := [f"{class_names[c]} ({sizes[c]})" for c in np.flatnonzero(sizes < required)]:
            advice = (
                "Lower --shots or --queries."
                if sizes.min() > 1
                else "A class of one image fits no episode: add images, or run prepare-data with "
                "--split seeded, which assigns such classes to base."
            )
            raise UsageError(
                f"{self.shots} shots and {self.queries} queries need {required} images of each "
                f"class, but in the {split} split these have fewer: "
                f"{format_truncated_list(small)}. {advice}"
            )
        available = CopyIndex(labels, duplicate_groups).count_available_queries(self.shots)
        if len(short := np.flatnonzero(available < self.queries)):
            listing = format_truncated_list([f"{class_names[c]} ({available[c]})" for c in short])
            advice = "Lower --queries, or add" if available.min() else "Add"
            raise UsageError(
                f"--queries is {self.queries}, but these {split} classes have fewer images that "
                f"are not copies of their {self.shots} support images: {listing}. {advice} other "
                f"images. {ALLOW_COPIES}"
            )

    def shrink_to_fit(
        self, labels: Indices, duplicate_groups: Indices | None = None
    ) -> "EpisodeShape | None":
        """The nearest shape with these shots that the labels can fill, for validation."""
        available = CopyIndex(labels, duplicate_groups).count_available_queries(self.shots)
        ways, queries = min(self.ways, len(available)), min(self.queries, int(available.min()))
        return replace(self, ways=ways, queries=queries) if ways > 1 and queries > 0 else None


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise UsageError(
            f"These episodes hold {row_count:,} images in all, past the limit of {MAX_ROWS:,}. "
            "Lower --episodes."
        )
