"""From the paths that a user gives to image files and class labels."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fscli.errors import UsageError, format_truncated_list
from fscli.inference.predictions import UNKNOWN
from fscli.runtime.progress import log
from fscli.sources.class_directories import list_class_images
from fscli.sources.directory_scan import list_image_files, warn_ignored
from fscli.sources.label_tables import is_label_table, read_label_table
from fscli.store.artifacts import MANIFEST, PathLike

Paths = PathLike | Iterable[PathLike]
ClassImages = dict[str, list[Path]]


def to_paths(paths: Paths | None) -> list[Path]:
    items: Any = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [] if items is None else [Path(item).expanduser() for item in items]


def is_artifact(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def list_images(sources: Sequence[Path], exclude: Sequence[Path] = ()) -> list[Path]:
    """The files among `sources`, and the images under its directories but not under `exclude`."""
    if not sources:
        raise UsageError("The list of images is empty. Give image files or directories.")
    images = []
    for source in sources:
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        found = list_image_files(source) if source.is_dir() else [source]
        for directory in _find_subdirectories(source, exclude):
            excluded = source / directory.resolve().relative_to(source.resolve())
            found = [path for path in found if not path.is_relative_to(excluded)]
        if not found:
            raise UsageError(f"{source} holds no images.")
        images += found
    return images


def read_labeled_images(sources: Sequence[Path], exclude: Sequence[Path] = ()) -> ClassImages:
    """Merge class directories and label tables. Of two labels for one file, the later one wins.

    The directories and files in `exclude` hold unlabeled images, and so are no classes.
    """
    labels: dict[str, tuple[Path, str]] = {}
    relabeled = []
    for source in sources:
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        rows = _read_table(source) if is_label_table(source) else _read_directory(source, exclude)
        for path, label in rows:
            # Links in two class directories stay two rows, so that the conflict is reported.
            key = os.path.join(os.path.realpath(path.parent), path.name)  # noqa: PTH118
            if labels.get(key, (path, label))[1] != label:
                relabeled.append(path)
            labels[key] = path, label
    if relabeled:
        log.info(f"Using the later of two labels for {format_truncated_list(relabeled)}.")
    classes: ClassImages = {}
    for path, label in labels.values():
        classes.setdefault(label, []).append(path)
    return dict(sorted(classes.items()))


def _read_table(table: Path) -> list[tuple[Path, str]]:
    rows = read_label_table(table)
    warn_ignored(f"rows labeled '{UNKNOWN}'", [path for path, label in rows if label == UNKNOWN])
    return [(path, label) for path, label in rows if label != UNKNOWN]


def _read_directory(root: Path, exclude: Sequence[Path]) -> list[tuple[Path, str]]:
    if is_artifact(root):
        raise UsageError(
            f"{root} is an artifact. Expected class directories or a label table; only a "
            "predictor that is the sole --support can take their place."
        )
    directories = _find_subdirectories(root, exclude)
    classes = list_class_images(root, directories)
    files = {os.path.realpath(path) for path in exclude}
    # A shell expands `support/unsorted/*` to the files of a directory.
    unlabeled = [
        name
        for name, paths in classes.items()
        if len(paths) > 1 and all(os.path.realpath(path) in files for path in paths)
    ]
    unlabeled = unlabeled if len(unlabeled) < len(classes) else []
    if ignored := [*directories, *unlabeled]:
        log.warning(
            f"No class is made of {format_truncated_list(ignored)} in {root}, since this call "
            "treats those images as unlabeled."
        )
    return [(path, name) for name in classes if name not in unlabeled for path in classes[name]]


def _find_subdirectories(root: Path, candidates: Sequence[Path]) -> list[Path]:
    return [c for c in candidates if c.is_dir() and root.resolve() in c.resolve().parents]
