"""Scaling samples of more than 8 bits. Pillow clips gray at 255, and keeps color's high byte."""

import re
import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_WHITE_IS_ZERO = 0


def is_high_bit_depth(file: ImageFile.ImageFile) -> bool:
    """Call it before `file.load()`, which discards the raw mode."""
    return file.mode[0] in "IF" or bool(re.fullmatch(r"RGB[AX]?;16[BLN]", _get_raw_mode(file)))


def load_as_8_bit(file: ImageFile.ImageFile, second_copy: ImageFile.ImageFile) -> Image.Image:
    """`second_copy` is the same file opened again, from which the low bytes of color are read."""
    if file.mode[0] not in "IF":
        return _load_color(file, second_copy)
    samples = np.asarray(file)
    limit = 1 if file.mode == "F" else 2**16 - 1
    if not 0 <= samples.min() <= samples.max() <= limit:
        raise ValueError(f"its values are outside 0 to {limit}; save it with 8 or 16 bits")
    gray = _scale(samples, 1 if file.mode == "F" else _find_white_level(file, int(samples.max())))
    is_inverted = _get_tags(file).get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    return Image.fromarray(255 - gray if is_inverted else gray)


def _load_color(file: ImageFile.ImageFile, second_copy: ImageFile.ImageFile) -> Image.Image:
    raw_mode = _get_raw_mode(file)
    pixels = np.array(file)
    if pixels[..., :3].max() >= 2 ** (SENSOR_BIT_DEPTHS[-2] - 8):
        return file
    # Unpacking with the opposite byte order gives the low byte of each sample.
    is_big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
    swapped = raw_mode[:-1] + ("L" if is_big_endian else "B")
    second_copy.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in second_copy.tile
    ]
    samples = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(second_copy)[..., :3]
    pixels[..., :3] = _scale(samples, _find_white_level(file, int(samples.max())))
    return Image.fromarray(pixels)


def _find_white_level(file: ImageFile.ImageFile, max_sample: int) -> int:
    """The level that the file declares, else that of the smallest bit depth that holds it.

    Scientific cameras write 10, 12 or 14 bits into 16-bit files, and do not record which.
    """
    if file.format in ("PPM", "JPEG2000"):  # Pillow scales these from their declared range.
        return 2**16 - 1
    tags = _get_tags(file)
    if tags.get(Tag.BitsPerSample) == (12,):
        return 2**12 - 1
    return next(2**bits - 1 for bits in SENSOR_BIT_DEPTHS if max_sample < 2**bits)


def _scale(samples: NDArray, white_level: int) -> NDArray[np.uint8]:
    return (samples * np.float32(255 / white_level) + np.float32(0.5)).astype(np.uint8)


def _get_tags(file: ImageFile.ImageFile) -> dict[int, object]:
    return getattr(file, "tag_v2", {})


def _get_raw_mode(file: ImageFile.ImageFile) -> str:
    arguments = file.tile[0].args if file.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
