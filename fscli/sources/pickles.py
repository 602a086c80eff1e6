"""Pickled arrays: CIFAR-100's python files, and the pickles of miniImageNet, CIFAR-FS and FC100."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fscli.errors import UsageError
from fscli.images.source_images import SourceImage
from fscli.sources.directory_scan import warn_ignored
from fscli.sources.listing import Listing, parse_split_suffix
from fscli.sources.source_directory import SourceDirectory
from fscli.sources.splits import find_equal_split, load_listed_split
from fscli.sources.unpickle import decode_text, open_pickled_dict


def read_cifar100(directory: SourceDirectory) -> Listing | None:
    """Few-shot work merges the training and test images, for 600 a class."""
    if not directory.has_files("train", "test", "meta"):
        return None
    with open_pickled_dict(directory.path / "meta", "'fine_label_names'") as meta:
        names = dict(enumerate(map(decode_text, meta["fine_label_names"])))
    images: list[SourceImage] = []
    for part in ("train", "test"):
        expected = "N x 3072 'data' and N 'fine_labels'"
        with open_pickled_dict(directory.path / part, expected) as content:
            pixels = content["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            labels = [names[label] for label in content["fine_labels"]]
            images += wrap_pixel_array(pixels, labels, None, len(images))
    return Listing("cifar-100", images, "cifar-fs")


def read_split_pickles(directory: SourceDirectory) -> Listing | None:
    """One file a split, in the form of MetaOptNet and RFS, or of Ren et al."""
    pickles = [file for file in directory.files if file.suffix.lower() in (".pkl", ".pickle")]
    splits = {file: split for file in pickles if (split := _parse_file_split(file))}
    if not splits or len(directory.image_directories) > 1:
        return None
    if len(set(splits.values())) < len(splits):
        raise UsageError(
            f"{directory.path} has several pickles for one split. Keep one data set in each "
            "directory."
        )
    warn_ignored("other pickles", [file.name for file in pickles if file not in splits])
    expected = "N x H x W x 3 bytes in 'data' with 'labels', or in 'image_data' with 'class_dict'"
    images: list[SourceImage] = []
    for file, split in splits.items():
        with open_pickled_dict(file, expected) as content:
            pixels = np.asarray(content["image_data" if "class_dict" in content else "data"])
            images += wrap_pixel_array(pixels, _read_labels(content, file, split), split)
    _name_cifar_classes(images)
    return Listing("pickles", images)


def wrap_pixel_array(
    pixels: np.ndarray, labels: list[str], split: str | None, first_row: int = 0
) -> list[SourceImage]:
    """Raises `ValueError` unless `pixels` is uint8 [len(labels), height, width, 3]."""
    if pixels.dtype != np.uint8 or pixels.shape[3:] != (3,) or not pixels.size:
        raise ValueError
    rows = enumerate(zip(pixels, labels, strict=True), first_row)
    return [SourceImage(label, f"{row:06d}", split, content=image) for row, (image, label) in rows]


def _parse_file_split(file: Path) -> str | None:
    # `train_phase_val` and `train_phase_test` hold further images of the base classes.
    return (
        None if re.search("train_phase_(val|test)$", file.stem) else parse_split_suffix(file.stem)
    )


def _read_labels(content: dict[str, Any], file: Path, split: str) -> list[str]:
    if "class_dict" in content:
        pairs = [(row, name) for name, rows in content["class_dict"].items() for row in rows]
        if sorted(row for row, _ in pairs) != list(range(len(pairs))):
            raise UsageError(f"'class_dict' in {file} must give each image exactly one class.")
        return [decode_text(name) for _, name in sorted(pairs)]
    names = {number: name for name, number in content.get("catname2label", {}).items()}
    names |= content.get("label2catname", {})
    # Bare numbers may restart from 0 in each file, so the split is part of their name.
    return [decode_text(names.get(label) or f"{split}-{label:03d}") for label in content["labels"]]


def _name_cifar_classes(images: list[SourceImage]) -> None:
    """CIFAR-FS and FC100 keep CIFAR-100's class numbers, which are in alphabetical order."""
    ordered = sorted(load_listed_split("cifar-fs"))
    names = {f"{number:03d}": name for number, name in enumerate(ordered)}
    if find_equal_split({names.get(image.label[-3:], ""): image.split for image in images}):
        for image in images:
            image.label = names[image.label[-3:]]
