"""One image of a source, and the functions that worker processes apply to batches of them."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fscli.errors import UsageError
from fscli.images.decode import (
    Box,
    UnreadableImage,
    get_decoder_revision,
    open_image,
    read_image_bytes,
    read_image_size,
)

ImageSize = tuple[int, int]


@dataclass(slots=True)
class SourceImage:
    """An image of a class: the file at `path`, or `content` in memory, which `path` only names."""

    label: str
    path: str
    split: str | None = None
    box: Box | None = None
    content: np.ndarray | bytes | None = None
    """RGB pixels, or the bytes of an image file."""
    quarter_turns: int = 0
    """Counterclockwise."""
    id: str = ""
    digest: str = ""
    """SHA-256 of the content. Empty if the file cannot be read."""
    decoder_revision: int = 1


class Measurement(NamedTuple):
    digest: str
    decoder_revision: int
    size: ImageSize | None


def measure_images(images: list[SourceImage], read_sizes: bool) -> list[Measurement]:
    """With `read_sizes`, a measurement has the image's width and height if it has a header."""
    return [Measurement(*_identify(i), read_size(i) if read_sizes else None) for i in images]


def read_size(image: SourceImage) -> ImageSize | None:
    if isinstance(image.content, np.ndarray):
        return image.content.shape[1], image.content.shape[0]
    with suppress(UnreadableImage):
        return read_image_size(image.content or Path(image.path))
    return None


def load_image(image: SourceImage, min_side: int) -> Image.Image:
    """The image, cropped but not rotated. A file must still have the digest that was measured."""
    if isinstance(image.content, np.ndarray):
        return Image.fromarray(image.content)
    if image.content is not None:
        return open_image(image.content, min_side, image.box)
    path = Path(image.path)
    content = b"" if image.digest and not path.exists() else read_image_bytes(path)
    if hashlib.sha256(content).hexdigest() != image.digest:
        raise UsageError(
            f"{path} has changed or was deleted since `fscli prepare-data` read it. "
            "Run that command again."
        )
    try:
        return open_image(content, min_side, image.box)
    except UnreadableImage as error:
        raise UnreadableImage(path, error.cause) from None


def rotate_image(image: Image.Image, quarter_turns: int) -> Image.Image:
    # Pillow rotates by right angles by transposing, which is exact.
    return image.rotate(90 * quarter_turns, expand=True) if quarter_turns else image


def render_rows(images: list[SourceImage], size: int) -> list[bytes | str]:
    """Each image's row of the store, or the reason that it is unreadable."""
    rows: list[bytes | str] = []
    resized: dict[tuple[str, Box | None], Image.Image] = {}  # Rotations share one decoding.
    for image in images:
        key = image.digest, image.box
        try:
            if key not in resized:
                decoded = load_image(image, size)
                resized[key] = decoded.resize(
                    (size, size), Image.Resampling.BICUBIC, reducing_gap=3
                )
            rows.append(rotate_image(resized[key], image.quarter_turns).tobytes())
        except UnreadableImage as error:
            rows.append(error.cause)
    return rows


def _identify(image: SourceImage) -> tuple[str, int]:
    """The digest and the decoder revision."""
    if isinstance(image.content, np.ndarray):
        shape = f"{image.content.shape}".encode()
        return hashlib.sha256(shape + image.content.tobytes()).hexdigest(), 1
    with suppress(UnreadableImage):
        content = read_image_bytes(image.content or Path(image.path))
        return hashlib.sha256(content).hexdigest(), get_decoder_revision(content)
    return "", 1
