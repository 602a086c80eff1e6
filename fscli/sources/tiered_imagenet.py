"""tieredImageNet: `<split>_labels.pkl` with `<split>_images.npz` or `<split>_images_png.pkl`."""

from pathlib import Path

import numpy as np

from fscli.errors import UsageError
from fscli.images.source_images import SourceImage
from fscli.sources.listing import Listing, parse_split_name
from fscli.sources.pickles import wrap_pixel_array
from fscli.sources.source_directory import SourceDirectory
from fscli.sources.unpickle import decode_text, load_pickle, open_pickled_dict

_LABELS_SUFFIX = "_labels.pkl"


def read_tiered_imagenet(directory: SourceDirectory) -> Listing | None:
    images = []
    for file in directory.files:
        prefix = file.name.removesuffix(_LABELS_SUFFIX)
        if prefix != file.name and (split := parse_split_name(prefix)):
            if len(directory.image_directories) > 1:
                return None
            images += _read_split(directory, prefix, split)
    return Listing("tiered-imagenet", images) if images else None


def _read_split(directory: SourceDirectory, prefix: str, split: str) -> list[SourceImage]:
    labels_file, png_file, npz_file = (
        directory.path / f"{prefix}{suffix}"
        for suffix in (_LABELS_SUFFIX, "_images_png.pkl", "_images.npz")
    )
    with open_pickled_dict(labels_file, "integer 'labels' or 'label_specific'") as content:
        is_from_ren = "labels" not in content
        names = dict(enumerate(map(decode_text, content.get("label_specific_str", ()))))
        # Class numbers restart in each split, and English names are not unique.
        labels = [
            f"{split}-{number:03d}" + (f".{names[number]}" if number in names else "")
            for number in map(int, content["label_specific" if is_from_ren else "labels"])
        ]
    file = next(filter(Path.is_file, (png_file, npz_file)), None)
    if file is None:
        raise UsageError(f"{labels_file} needs {npz_file.name} or {png_file.name} beside it.")
    try:
        if file == png_file:
            rows = enumerate(zip(load_pickle(file), labels, strict=True))
            return [
                SourceImage(label, f"{row:06d}", split, content=bytes(memoryview(encoded)))
                for row, (encoded, label) in rows
            ]
        # The base array has 9.5 GB, so it is extracted and memory-mapped.
        assert directory.options.extractor
        array_file = directory.options.extractor.extract([file]) / "images.npy"
        pixels = np.asarray(np.load(array_file, mmap_mode="r"))
        # Ren et al.'s code fills the array from OpenCV, in BGR order.
        return wrap_pixel_array(pixels[..., ::-1] if is_from_ren else pixels, labels, split)
    except (FileNotFoundError, TypeError, ValueError, IndexError):
        expected = "encoded images" if file == png_file else "H x W x 3 uint8 arrays in 'images'"
        raise UsageError(
            f"{file} must hold {len(labels):,} {expected}, one per label in {labels_file.name}."
        ) from None
