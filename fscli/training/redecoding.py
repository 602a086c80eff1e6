"""Training pixels decoded again from the original files, as pretrained weights expect them.

The store's images are small and stretched. On those, such weights lose much of their accuracy.
"""

import copy
import tempfile
from pathlib import Path

import numpy as np

from fscli.images.originals import Originals
from fscli.images.preprocess import Preprocessing
from fscli.images.store import DEFAULT_SIZE, ImageStore
from fscli.models.extraction import decode_batches
from fscli.runtime.progress import track_progress

BATCH_SIZE = 64


def has_reduced_size(store: ImageStore) -> bool:
    """Whether `prepare-data` shrank the images by default, to a size that nobody chose."""
    chosen = store.artifact.manifest.get("origins", {}).get("size") != "default"
    return not chosen and store.size == DEFAULT_SIZE and Originals(store.artifact).available


def redecode_store(store: ImageStore, preprocessing: Preprocessing, directory: Path) -> ImageStore:
    """The store without its novel pixels, mapped from a temporary file in `directory`."""
    row_count = max(split.rows.stop for name, split in store.splits.items() if name != "novel")
    shape = (row_count, preprocessing.size, preprocessing.size, 3)
    with tempfile.TemporaryFile(dir=directory) as file:
        open_image = Originals(store.artifact).open
        with track_progress("Decoding the originals", row_count) as advance:
            for pixels in decode_batches(range(row_count), open_image, preprocessing, BATCH_SIZE):
                file.write(np.ascontiguousarray(pixels).data)
                advance(len(pixels))
        file.flush()
        decoded = copy.copy(store)
        decoded.size, decoded.pixels = preprocessing.size, np.memmap(file, np.uint8, "c", 0, shape)
    return decoded
