"""Layouts in which the directory names are the classes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.runtime.progress import log
from fscli.sources.archives import find_archives, get_archive_stem
from fscli.sources.directory_scan import list_images_by_directory, normalize_name, warn_ignored
from fscli.sources.label_tables import TABLE_SUFFIXES, has_header, read_table_images
from fscli.sources.listing import Listing, parse_split_name, parse_split_suffix
from fscli.sources.source_directory import SourceDirectory

_OMNIGLOT_CHARACTER = re.compile(r"([^/]+/character\d+(?:/rot\d{3})?)/[^/]+$")
_OMNIGLOT_PARTS = ("images_background", "images_evaluation")


def list_class_images(root: Path, exclude: Sequence[Path] = ()) -> dict[str, list[Path]]:
    """The images of each class directory in `root`, or in its train, valid and test directories.

    An image that is in `exclude`, or under a directory in it, belongs to no class.
    """
    excluded = {path.resolve() for path in exclude}

    def is_included(path: Path) -> bool:
        return not excluded or excluded.isdisjoint([real := path.resolve(), *real.parents])

    directory = SourceDirectory(root)
    directory.subdirectories = list(filter(is_included, directory.subdirectories))
    listing = read_split_directories(directory)
    classes: dict[str, list[Path]] = {}
    for image in listing.images if listing else _list_images(directory):
        if is_included(path := Path(image.path)):
            classes.setdefault(image.label, []).append(path)
    return classes


def read_class_directories(directory: SourceDirectory, split: str | None = None) -> Listing:
    """`<class>/`, with images at any depth."""
    images = _list_images(directory, split)
    depth = len(directory.path.parts) + 1
    if nested := next((image for image in images if image.path.count(os.sep) > depth), None):
        log.warning(
            f"Subdirectories count as part of their class: {nested.path} is of class "
            f"'{nested.label}'."
        )
    return Listing("class folders", images)


def read_split_directories(directory: SourceDirectory) -> Listing | None:
    """`train|val|test/`, each with class directories or, as Roboflow exports it, a label table."""
    names = {path: parse_split_name(path.name) for path in directory.image_directories}
    children = {directory.open(path): split for path, split in names.items() if split}
    labeled = {c: split for c, split in children.items() if c.image_directories or _find_table(c)}
    if not labeled and len(children) == len(names) > 1:
        raise UsageError(
            f"{format_truncated_list([child.path for child in children])} are named after splits, "
            "but have no class directories and no label table. Give a subdirectory for each "
            "class, or a CSV file with the columns path and label."
        )
    if len(labeled) < 2 and not (labeled and len(children) == len(names)):
        return None
    for archive in find_archives(directory.files):
        if parse_split_suffix(get_archive_stem(archive)) not in (None, *children.values()):
            raise UsageError(f"{archive} is not extracted, while the other splits are. Extract it.")
    others = [path for path in names if path not in {child.path for child in labeled}]
    warn_ignored("images outside the classes of train, val and test", others + directory.images)
    images = [image for child, split in labeled.items() for image in _read_split(child, split)]
    if len(labeled) == 1 < len(children):  # With unlabeled test images, nothing is held out.
        for image in images:
            image.split = None
    return Listing("split folders", images)


def read_omniglot(directory: SourceDirectory) -> Listing | None:
    """`Alphabet/characterNN/`, in one directory or in the two that its archives hold."""
    first_images = directory.image_directories
    roots = [path for path in first_images if path.name in _OMNIGLOT_PARTS] or list(first_images)
    if not roots or not all(_parse_character(first_images[root]) for root in roots):
        return None
    if directory.find_wrapped_directory():
        return None
    warn_ignored("other directories", [path for path in first_images if path not in roots])
    labels = {p: _parse_character(p) for paths in list_images_by_directory(roots) for p in paths}
    unlabeled = [*directory.images, *(path for path, label in labels.items() if not label)]
    warn_ignored("images outside any character directory", unlabeled)
    images = [SourceImage(label, path) for path, label in labels.items() if label]
    return Listing("omniglot", images, "omniglot", default_size=28)


def _parse_character(path: str) -> str | None:
    match = _OMNIGLOT_CHARACTER.search(path.replace(os.sep, "/"))
    return normalize_name(match[1]) if match else None


def _read_split(directory: SourceDirectory, split: str) -> list[SourceImage]:
    # An archive of one split often has a top-level directory of its own.
    while (child := directory.find_wrapped_directory()) and (
        len(child.image_directories) > 1 or parse_split_suffix(child.path.name)
    ):
        directory = child
    if not directory.image_directories and (table := _find_table(directory)):
        return read_table_images(table, directory.options, split)
    return read_class_directories(directory, split).images


def _find_table(directory: SourceDirectory) -> Path | None:
    files = (file for file in directory.files if file.suffix.lower() in TABLE_SUFFIXES)
    tables = [file for file in files if has_header(file, directory.options)]
    return tables[0] if len(tables) == 1 else None


def _list_images(directory: SourceDirectory, split: str | None = None) -> list[SourceImage]:
    ancestors = (os.path.realpath(directory.path),)
    image_lists = list_images_by_directory(directory.subdirectories, ancestors)
    paths_by_class = dict(zip(directory.subdirectories, image_lists, strict=True))
    if not any(image_lists):
        problem = "has images, but no class directories" if directory.images else "has no images"
        raise UsageError(
            f"{directory.path} {problem}. Give a directory with a subdirectory of images for "
            "each class."
        )
    warn_ignored("images outside any class directory", directory.images)
    warn_ignored("directories without images", [d for d, p in paths_by_class.items() if not p])
    return [
        SourceImage(normalize_name(class_directory.name), path, split)
        for class_directory, paths in paths_by_class.items()
        for path in paths
    ]
