"""Image files, as cameras and scanners save them, to upright 8-bit RGB."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from fscli.errors import UsageError
from fscli.images.bit_depth import is_high_bit_depth, load_as_8_bit
from fscli.images.color_conversion import convert_to_rgb, has_unlabeled_band
from fscli.images.file_repair import (
    JPEG_SIGNATURE,
    PNG_SIGNATURE,
    strip_png_metadata,
    terminate_jpeg,
)

MAX_PIXELS = 250_000_000

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels of the upright image."""

# Pillow knows more formats, but for some of them (EPS) it runs the file as a program.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_TRANSPOSITIONS: dict[Any, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(UsageError):
    """A file cannot be decoded. `cause` says why without naming the file."""

    def __init__(self, source: Path | bytes, cause: str) -> None:
        name = "the image" if isinstance(source, bytes) else source
        super().__init__(f"Cannot read {name}: {cause}.")
        self.cause = cause


def raise_pixel_limit() -> None:
    """Set Pillow's process-wide size guard to `MAX_PIXELS`. Only the command line calls this."""
    # Pillow warns above its limit and refuses above twice that, which bars 200-megapixel photos.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_image(
    source: Path | bytes, min_side: int | None = None, box: Box | None = None
) -> Image.Image:
    """Decode an image, or the `box` in it.

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale if both sides of the result keep `min_side` pixels.
    """
    with _translate_errors(source):
        content = read_image_bytes(source)
        try:
            return _decode(content, min_side, box)
        except OSError:
            if content.startswith(JPEG_SIGNATURE):
                with suppress(OSError):
                    images = (_decode(copy, min_side, box) for copy in terminate_jpeg(content))
                    first = next(images, None)
                    if first and all(image.tobytes() == first.tobytes() for image in images):
                        return first
            raise


def read_image_size(source: Path | bytes) -> tuple[int, int]:
    """Width and height as stored, without decoding the pixels."""
    with _translate_errors(source):
        return _open_header(read_image_bytes(source)).size


def read_image_bytes(source: Path | bytes) -> bytes:
    """The content of a regular file. Opening a FIFO or a device could block forever."""
    if isinstance(source, bytes):
        return source
    with _translate_errors(source):
        if not source.is_file():
            raise ValueError("not a regular file" if source.exists() else "no such file")
        return source.read_bytes()


def get_decoder_revision(content: bytes) -> int:
    """The revision of this module's output for a file, which is part of an artifact's identity.

    Revision 2 concerns high bit depths and alpha, which JPEG and opaque 8-bit PNG do not have.
    """
    if content.startswith(PNG_SIGNATURE):
        has_alpha = content[25:26] in (b"\4", b"\6") or b"tRNS" in content.partition(b"IDAT")[0]
        return 2 if has_alpha or content[24:25] == bytes([16]) else 1
    return 1 if content.startswith(JPEG_SIGNATURE) else 2


def _decode(content: bytes, min_side: int | None, box: Box | None) -> Image.Image:
    file = _open_header(content)
    full_size = file.size
    if min_side and content.startswith(JPEG_SIGNATURE):
        factor = max(1.0, min((*full_size, *(box[2:] if box else ()))) / min_side)
        file.draft(None, (math.ceil(full_size[0] / factor), math.ceil(full_size[1] / factor)))
    scale = max(file.size) / max(full_size)
    ignore_alpha = has_unlabeled_band(file, content)
    image = load_as_8_bit(file, _open_header(content)) if is_high_bit_depth(file) else file
    image.load()
    # ImageOps.exif_transpose also rewrites the EXIF block, which fails on any mistyped tag.
    if (transposition := _read_transposition(file)) is not None:
        image = image.transpose(transposition)
    return convert_to_rgb(_crop(image, box, scale) if box else image, ignore_alpha)


def _open_header(content: bytes) -> ImageFile.ImageFile:
    if content.startswith(PNG_SIGNATURE):
        try:
            return Image.open(io.BytesIO(strip_png_metadata(content)), formats=["PNG"])
        except UnidentifiedImageError:
            raise ValueError("its PNG header is truncated or damaged") from None
    if pillow_heif.get_file_mimetype(content[:64]).startswith("image/hei"):
        # Registering the HEIF plug-in would change `Image.open` for the whole process.
        return pillow_heif.HeifImageFile(io.BytesIO(content))
    Image.init()
    return Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])


def _read_transposition(file: Image.Image) -> Image.Transpose | None:
    try:
        return _TRANSPOSITIONS.get(file.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # Invalid EXIF raises many types, and viewers show such an image as stored.
        return None


@contextmanager
def _translate_errors(source: Path | bytes) -> Iterator[None]:
    try:
        yield
    except (MemoryError, UnreadableImage):
        raise
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise UnreadableImage(source, _format_cause(error)) from None


def _format_cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        return f"larger than the limit of {limit} megapixels (2 * PIL.Image.MAX_IMAGE_PIXELS)"
    if isinstance(error, UnidentifiedImageError):
        return "empty, or not in an image format that fscli reads"
    return str(getattr(error, "strerror", None) or error).strip(". \n") or type(error).__name__


def _crop(image: Image.Image, box: Box, scale: float) -> Image.Image:
    # Published boxes can extend beyond the image, which Pillow would fill with black.
    x, y, width, height = (value * scale for value in box)
    left, top = max(0, round(x)), max(0, round(y))
    right, bottom = min(image.width, round(x + width)), min(image.height, round(y + height))
    if left >= right or top >= bottom:
        raise ValueError("its bounding box is empty or outside the image")
    return image.crop((left, top, right, bottom))
