"""From the paths, PIL images and arrays of the Python API to what the encoder reads."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from fscli.errors import UsageError
from fscli.inference.encoder import Source
from fscli.inference.input_files import list_images
from fscli.store.artifacts import PathLike

ImageLike = PathLike | Image.Image | np.ndarray


def list_sources(images: ImageLike | Iterable[ImageLike]) -> list[Source]:
    if isinstance(images, str | os.PathLike):
        return [*list_images([Path(images).expanduser()])]
    if isinstance(images, Tensor):
        raise UsageError("Received a torch tensor. Expected a NumPy array with channels last.")
    if isinstance(images, np.ndarray) and images.ndim != 4:
        images = _convert_array(images)
    if not isinstance(images, Image.Image):
        return [source for image in images for source in list_sources(image)]
    # As a lossless file, it takes the same conversions and the same cache as any other image.
    file, image = io.BytesIO(), ImageOps.exif_transpose(images)
    is_png_mode = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    image.save(
        file, **{"format": "PNG", "compress_level": 0} if is_png_mode else {"format": "TIFF"}
    )
    return [file.getvalue()]


def _convert_array(array: np.ndarray) -> Image.Image:
    is_unit_range = array.dtype.kind == "f" and bool(((array >= 0) & (array <= 1)).all())
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not (has_image_shape and array.size and (is_unit_range or array.dtype == np.uint8)):
        raise UsageError(
            f"Received an array of {array.dtype} with the shape {array.shape}. Expected [H, W] or "
            "[H, W, C] with 1, 3 or 4 channels, of uint8 or of floats from 0 to 1."
        )
    pixels = (array * 255).round().astype(np.uint8) if is_unit_range else array
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
