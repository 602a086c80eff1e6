"""The preprocessing that a model expects. It is stored with the weights."""

import functools
from collections.abc import Callable
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fscli.settings import Added, Options, Values

MAX_ASPECT_RATIO = 15
"""A longer strip is cut to this before its short side is resized, or it could fill the memory."""


class Preprocessing(Options):
    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    centre: float = 1.0
    """timm's `crop_pct`: the fraction of the side that the center crop keeps. Above 1, it pads."""
    squash: bool = True
    """Make the image square by stretching it, rather than by cropping it."""
    border: Annotated[bool, Added(False)] = False
    """Make the image square by padding it with the mean color."""
    interpolation: str = "bicubic"
    oversampling: int = 1
    """A JPEG is decoded at no less than this multiple of `scaled_size`. The store's is 1."""

    @property
    def scaled_size(self) -> int:
        """The side before the center crop."""
        return int(self.size / self.centre)

    def values(self) -> Values:
        """Without `border` where it is off, so that it changes no other model's digest."""
        return {k: v for k, v in super().values().items() if k != "border" or v}

    def without_crop(self) -> "Preprocessing":
        """Stretch the whole image to the model's size, so that no edge is lost."""
        return self.model_copy(update={"centre": 1.0, "squash": True, "border": False})

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """[size, size, 3], by timm's evaluation transform."""
        if not self.squash:
            # With a border the long side is resized, and the short one must keep a pixel.
            limit = min(image.size) * (self.scaled_size if self.border else MAX_ASPECT_RATIO)
            if max(image.size) > limit:
                width, height = (min(side, limit) for side in image.size)
                left, top = (image.width - width) // 2, (image.height - height) // 2
                image = image.crop((left, top, left + width, top + height))
        return _create_transform(self)(image).permute(1, 2, 0).numpy()


@functools.cache
def _create_transform(preprocessing: Preprocessing) -> Callable[[Image.Image], Tensor]:
    from timm.data import create_transform

    other_mode = "border" if preprocessing.border else "center"
    return create_transform(
        preprocessing.size,
        mean=preprocessing.mean,
        interpolation=preprocessing.interpolation,
        crop_pct=preprocessing.centre,
        crop_mode="squash" if preprocessing.squash else other_mode,
        normalize=False,
    )
