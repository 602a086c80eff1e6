"""The images behind each group of a features file, and how their pixels are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import h5py
import numpy as np
from PIL import Image

from fscli.errors import UsageError
from fscli.features.format import SOURCE_SPLITS
from fscli.features.overlap import Overlap, find_overlap, has_shared_classes, is_held_out
from fscli.images.originals import Originals
from fscli.images.sampling import ClassIndex, Indices
from fscli.images.store import ImageStore, write_index
from fscli.models.extraction import Pixels, decode_batches, get_batch_size, iterate_batches
from fscli.models.loading import Model
from fscli.runtime.progress import log


class PixelReader:
    """Reads the images of one data artifact in the form that a model expects."""

    def __init__(self, store: ImageStore, model: Model) -> None:
        self.store, self.model = store, model
        self._preprocessing = expected = model.extractor.backbone.preprocessing
        self.origin = "store"
        if (expected.size, expected.centre, expected.squash) != (store.size, 1, True):
            self._originals = Originals(store.artifact)
            self.origin = "originals" if self._originals.available else "resized store"
        if self.origin == "resized store":
            log.warning(
                f"The original files are not available, so the {store.size} px copies of "
                f"{store.artifact.label} are resized. If the files have moved, run "
                "prepare-data on them again."
            )

    def iterate_pixels(self, rows: Indices) -> Iterator[Pixels]:
        batch_size = get_batch_size(self.model.extractor)
        if self.origin == "store":
            return (self.store.pixels[batch] for batch in iterate_batches(rows, batch_size))
        open_image = self._originals.open if self.origin == "originals" else self._open_stored
        return decode_batches(rows.tolist(), open_image, self._preprocessing, batch_size)

    def _open_stored(self, row: int, min_side: int) -> Image.Image:
        return Image.fromarray(self.store.pixels[row])

    def find_overlap(self) -> Overlap:
        return find_overlap(self.store, self.model.record, self.model.artifact)


@dataclass(frozen=True)
class ImageSelection:
    reader: PixelReader
    overlap: Overlap
    split: str
    rows: Indices
    """Of the store."""

    def write_index(self, group: h5py.Group) -> None:
        split = self.reader.store.splits[self.split]
        indices = self.rows - split.start
        image_ids = [split.image_ids[index] for index in indices]
        write_index(group, split.labels[indices], split.class_names, image_ids)
        group.update(self.overlap.get_annotations(self.rows))


def select_images(
    target: PixelReader,
    source: PixelReader | None,
    splits: Sequence[str],
    max_base_per_class: int | None,
) -> dict[str, ImageSelection]:
    """By group name. `source` reads the model's training data, if that is other data."""

    def select_split(reader: PixelReader, overlap: Overlap, name: str) -> ImageSelection:
        split = reader.store.splits[name]
        indices = _subsample_classes(split.labels, max_base_per_class if name == "base" else None)
        return ImageSelection(reader, overlap, name, split.start + indices)

    names = [name for name in target.store.splits if name in splits or not splits]
    if not names:
        raise UsageError(
            f"splits is {', '.join(splits)}, but {target.store.artifact.path} has only: "
            f"{', '.join(target.store.splits)}."
        )
    overlap = target.find_overlap()
    selections = {name: select_split(target, overlap, name) for name in names}
    if source:
        overlap = source.find_overlap()
        for name, group in SOURCE_SPLITS.items():
            is_usable = name == "base" or _can_tune_on(source.store, overlap, target.store)
            if is_usable and (name in splits or not splits):
                selections[group] = select_split(source, overlap, name)
    return selections


def _can_tune_on(source: ImageStore, overlap: Overlap, target: ImageStore) -> bool:
    """Whether the source has validation images that are neither trained on nor to be scored."""
    if "val" not in source.splits:
        return False
    if "novel" in target.splits and has_shared_classes(target, "novel", source, "val"):
        return False
    trained = overlap.get_annotations(source.splits["val"].rows).get("trained")
    return is_held_out(overlap.seen_classes["val"], trained, source.artifact.summary["split"])


def _subsample_classes(labels: Indices, limit: int | None) -> Indices:
    """At most `limit` evenly spaced rows of each class."""
    if limit is None:
        return np.arange(len(labels))
    index, parts = ClassIndex(labels), []
    for label, size in enumerate(index.sizes):
        count = min(size, limit)
        parts.append(index.get_class_indices(label)[np.arange(count) * size // count])
    return np.sort(np.concatenate(parts))
