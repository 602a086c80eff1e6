"""The payload of a data artifact: decoded images in one mapped array, and an index of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import h5py
import numpy as np
from numpy.typing import NDArray

from fscli.images.near_duplicates import Hashes, compute_hashes, group_duplicates
from fscli.store import hdf5
from fscli.store.artifacts import SPLITS, Artifact

PIXELS = "images.npy"
INDEX = "index.h5"
HASHES = "hashes.npy"
DEFAULT_SIZE = 84


@dataclass(frozen=True)
class StoredSplit:
    """One split: the store's rows from `start` on, sorted by class."""

    start: int
    labels: NDArray[np.int64]
    class_names: list[str]
    image_ids: list[str]

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.labels))


class ImageStore:
    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.size: int = artifact.summary["size"]
        self.splits: dict[str, StoredSplit] = {}
        with hdf5.open_for_reading(artifact.file(INDEX)) as index:
            start = 0
            for name in (name for name in SPLITS if name in index):
                group = index[name]
                texts = (group[key].asstr()[:].tolist() for key in ("class_names", "image_ids"))
                self.splits[name] = StoredSplit(start, group["labels"][:], *texts)
                start += len(group["labels"])

    @functools.cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """[images, size, size, 3], RGB. Mapped copy-on-write, which torch can wrap as it is."""
        return np.load(self.artifact.file(PIXELS), mmap_mode="c")

    @functools.cached_property
    def perceptual_hashes(self) -> Hashes:
        """One record for each row, for `match_hashes`. They are comparable across stored sizes."""
        if HASHES in self.artifact.manifest["files"]:
            return np.load(self.artifact.file(HASHES), mmap_mode="r")
        return compute_hashes(self.pixels)

    @functools.cached_property
    def duplicate_groups(self) -> NDArray[np.int64]:
        """[rows]. Copies of one image share a number, across splits too; other rows have -1."""
        return group_duplicates(self.perceptual_hashes)


def write_index(
    group: h5py.Group,
    labels: NDArray[np.int64],
    class_names: Sequence[str],
    image_ids: Sequence[str],
) -> None:
    """Write the index of one split, which data and features artifacts have in common."""
    group["labels"] = labels
    group["class_names"] = hdf5.encode_strings(class_names)
    group["image_ids"] = hdf5.encode_strings(image_ids)
