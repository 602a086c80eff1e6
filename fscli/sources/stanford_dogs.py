"""Stanford Dogs: `Images/n02085620-Chihuahua/`, with PASCAL VOC boxes under `Annotation/`."""

import re
from pathlib import Path
from xml.etree import ElementTree

from fscli.errors import UsageError
from fscli.images.decode import Box
from fscli.sources.class_directories import read_class_directories
from fscli.sources.listing import Listing
from fscli.sources.source_directory import SourceDirectory

# Relative to `Images/`. The last is the layout of Kaggle's copy.
_ANNOTATION_DIRECTORIES = (
    *("../Annotation", "../Annotations", "../annotation", "../annotations"),
    "../../annotations/Annotation",
)


def read_stanford_dogs(directory: SourceDirectory) -> Listing | None:
    names = [path.name for path in directory.image_directories]
    if not (names and all(re.match(r"n\d{8}-", name) for name in names)):
        return None
    listing = read_class_directories(directory)
    # Another name may be that of a cropped or resized copy, which is not the benchmark's images.
    if directory.path.name.lower() == "images":
        listing.layout = listing.default_split = "stanford-dogs"
    candidates = (directory.path / name for name in _ANNOTATION_DIRECTORIES)
    annotations = next((path for path in candidates if (path / names[0]).is_dir()), None)
    if annotations and directory.options.read_boxes:
        for image in listing.images:
            relative_path = Path(image.path).relative_to(directory.path)
            image.box = _read_box(annotations / relative_path.with_suffix(""))
    return listing


def _read_box(path: Path) -> Box | None:
    """The largest box in an annotation file. Its corners are inclusive pixel indices."""
    file = next(filter(Path.is_file, (path, Path(f"{path}.xml"))), None)
    if file is None:
        return None
    try:
        corners = [
            [int(box.findtext(name, "")) for name in ("xmin", "ymin", "xmax", "ymax")]
            for box in ElementTree.parse(file).iterfind("object/bndbox")
        ]
    except (ElementTree.ParseError, ValueError) as error:
        raise UsageError(
            f"Cannot read the boxes in {file}: {error}. Expected XML with integer xmin, ymin, xmax "
            "and ymax in each <bndbox>."
        ) from None
    boxes = [
        (left, top, right - left + 1, bottom - top + 1) for left, top, right, bottom in corners
    ]
    return max(boxes, key=lambda box: box[2] * box[3], default=None)
