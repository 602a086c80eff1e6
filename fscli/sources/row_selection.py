"""From a source's listing to the rows of the store: their ids, rotations, order and digest."""

import dataclasses
import hashlib
import os
from collections import Counter

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.runtime.progress import log
from fscli.sources.directory_scan import normalize_name
from fscli.sources.listing import Listing
from fscli.sources.splits import Assignment
from fscli.store.artifacts import SPLITS


def select_images(listing: Listing, assignment: Assignment | None, crop: bool) -> list[SourceImage]:
    """The images of the assigned classes, with their splits and ids. Without one, all images."""
    images = [image for image in listing.images if assignment is None or image.label in assignment]
    if crop and (missing := [image.path for image in images if not image.box]):
        raise UsageError(
            "--crop needs a box for every image, from bounding_boxes.txt (CUB-200-2011, NABirds) "
            f"or Annotation/ (Stanford Dogs). This source ({listing.layout}) has none for "
            f"{format_truncated_list(missing, 1)}; leave out --crop."
        )
    labels = {image.label for image in images}
    counts = Counter(label.casefold() for label in labels)
    similar = sorted(
        (n for n in labels if counts[n.casefold()] > 1), key=lambda n: (n.casefold(), n)
    )
    if similar:
        log.warning(
            "These differ only in letter case, and are separate classes: "
            f"{format_truncated_list(similar, 6)}"
        )
    for image in images:
        image.split = assignment[image.label] if assignment else image.split
    _assign_image_ids(images)
    return images


def add_rotations(images: list[SourceImage]) -> list[SourceImage]:
    """Each class as four, named as in Snell et al.'s lists."""
    if any(image.label.endswith("/rot090") for image in images):
        raise UsageError("The source has rotated classes already. Leave out --rotations.")
    rotated = []
    for image in images:
        for turns in range(4):
            label = f"{image.label}/rot{90 * turns:03d}"
            image_id = label + image.id.removeprefix(image.label)
            rotated.append(
                dataclasses.replace(image, label=label, id=image_id, quarter_turns=turns)
            )
    return rotated


def sort_in_store_order(images: list[SourceImage]) -> list[SourceImage]:
    return sorted(images, key=lambda image: (SPLITS.index(image.split), image.label, image.id))


def compute_content_digest(images: list[SourceImage]) -> str:
    """Covers everything about the rows except the location of their files."""
    digest = hashlib.sha256()
    for image in images:
        digest.update(f"{image.split}\0{image.label}\0{image.id}\0".encode())
        digest.update(f"{image.digest}\0{image.box}\0".encode())
    return digest.hexdigest()


def compute_source_id(images: list[SourceImage]) -> str:
    """Covers the images and their classes but not the split, so all random splits share it."""
    digest = hashlib.sha256()
    for record in sorted(f"{image.label}\0{image.digest}\0{image.box}\0" for image in images):
        digest.update(record.encode())
    return digest.hexdigest()


def _assign_image_ids(images: list[SourceImage]) -> None:
    """Give each image the id `class/file`, which is the same in any layout and location.

    Files of one name in one class get as many of their directories as it takes to tell them apart.
    """
    depth = 1
    while images:
        for image in images:
            tail = image.path.rsplit(os.sep, depth)[-depth:]
            image.id = f"{image.label}/{normalize_name('/'.join(tail))}"
        counts = Counter(image.id for image in images)
        images = [image for image in images if counts[image.id] > 1]
        if images and depth > max(image.path.count(os.sep) for image in images):
            raise UsageError(f"{images[0].path} is in the source twice. Keep one.")
        depth += 1
