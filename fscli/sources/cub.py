"""CUB-200-2011 and NABirds, which share a layout: `images/` and index files keyed by image id."""

import math
import os
from collections import Counter
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list
from fscli.images.decode import Box
from fscli.images.source_images import SourceImage
from fscli.sources.directory_scan import is_image, normalize_name, walk_files, warn_ignored
from fscli.sources.listing import Listing, read_text
from fscli.sources.source_directory import SourceDirectory

INDEX_FILES = ("images.txt", "classes.txt", "image_class_labels.txt")
_ADVICE = "Extract the archive again, or copy images/ elsewhere to read it as class directories."


def read_cub(directory: SourceDirectory) -> Listing | None:
    roots = [directory.path, *([directory.path.parent] if directory.path.name == "images" else [])]
    root = next(filter(has_cub_index, roots), None)
    if root is None:
        return None
    layout = "nabirds" if (root / "hierarchy.txt").is_file() else "cub"
    paths, class_names, class_ids = (_read_index(root / name) for name in INDEX_FILES)
    _check_index(root, paths, class_names, class_ids)
    if layout == "nabirds":
        # Its split goes by position in the order of class ids, and its names alone lose that order.
        class_names = {key: f"{key.zfill(4)}.{name}" for key, name in class_names.items()}
    box_file = root / "bounding_boxes.txt"
    boxes = _read_index(box_file) if directory.options.read_boxes and box_file.is_file() else {}
    images = [
        SourceImage(
            normalize_name(class_names[class_ids[image_id]]),
            os.path.normpath(root / "images" / path),
            box=_parse_box(boxes[image_id], path) if image_id in boxes else None,
        )
        for image_id, path in paths.items()
    ]
    _check_unlisted_images(root, {image.path for image in images})
    return Listing(layout, images, layout)


def has_cub_index(root: Path) -> bool:
    return all((root / name).is_file() for name in INDEX_FILES)


def _check_index(
    root: Path, paths: dict[str, str], class_names: dict[str, str], class_ids: dict[str, str]
) -> None:
    if unlabeled := [path for key, path in paths.items() if class_ids.get(key) not in class_names]:
        raise UsageError(f"The index files in {root} give {unlabeled[0]} no class. {_ADVICE}")
    if missing := [key for key in class_ids if key not in paths]:
        raise UsageError(
            f"image_class_labels.txt in {root} has image ids that images.txt lacks: "
            f"{format_truncated_list(missing)}. {_ADVICE}"
        )
    # A directory stands for the class that it is named after, else for that of most of its images.
    directories = {key: path.rpartition("/")[0] for key, path in paths.items()}
    pair_counts = Counter((directories[key], class_ids[key]) for key in paths)
    expected = {name: class_id for (name, class_id), _ in reversed(pair_counts.most_common())}
    expected |= {name: class_id for class_id, name in class_names.items()}
    for key, name in directories.items():
        if name and class_ids[key] != expected[name]:
            raise UsageError(
                f"The index files in {root} give {paths[key]} the class "
                f"'{class_names[class_ids[key]]}', but its directory is that of "
                f"'{class_names[expected[name]]}'. {_ADVICE}"
            )


def _check_unlisted_images(root: Path, listed: set[str]) -> None:
    unlisted = [p for p in walk_files(root / "images") if is_image(p) and p not in listed]
    # Some loaders save an RGB copy beside each of CUB's grayscale images.
    if added := [path for path in unlisted if not Path(path).stem.endswith("_rgb")]:
        raise UsageError(
            f"images.txt in {root} does not list {len(added):,} of the files in images/: "
            f"{format_truncated_list(added, 3)}.\nDelete them, or copy images/ elsewhere to read "
            "it as class directories."
        )
    warn_ignored("RGB copies that images.txt does not list", unlisted)


def _read_index(path: Path) -> dict[str, str]:
    """Lines of an id and a value. Class names have spaces, so each line is split only once."""
    values = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        fields = line.strip().split(maxsplit=1)
        if len(fields) == 1:
            raise UsageError(f"Line {number} of {path} needs an id and a value, but has '{line}'.")
        if fields and fields[0] in values:
            raise UsageError(f"Line {number} of {path} repeats the id {fields[0]}. Keep one.")
        if fields:
            values[fields[0]] = fields[1]
    return values


def _parse_box(text: str, image_path: str) -> Box:
    try:
        x, y, width, height = map(float, text.split())
        if math.isfinite(x + y + width + height):
            return x, y, width, height
    except ValueError:
        pass
    raise UsageError(
        f"bounding_boxes.txt has '{text}' for {image_path}. Expected x, y, width and height."
    )
