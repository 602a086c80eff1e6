"""Converting any 8-bit color mode, with or without transparency, to RGB."""

import io
from contextlib import suppress

from PIL import Image, ImageCms
from PIL.ExifTags import Base as Tag

NEAR_WHITE = 230
"""The luma from which a visible pixel has too little contrast with a white background."""
_TIFF_ALPHA_SAMPLES = ((1,), (2,), (999,))  # Premultiplied, straight, and CorelDRAW's straight.


def has_unlabeled_band(file: Image.Image, content: bytes) -> bool:
    """Whether Pillow assumes alpha for a band that the file does not mark so, such as infrared."""
    if file.mode != "RGBA":
        return False
    if file.format == "JPEG2000":
        return b"cdef" not in content.partition(b"\xff\x4f\xff\x51")[0]
    tags = getattr(file, "tag_v2", None)
    return tags is not None and tags.get(Tag.ExtraSamples) not in _TIFF_ALPHA_SAMPLES


def convert_to_rgb(image: Image.Image, ignore_alpha: bool = False) -> Image.Image:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # With an invalid profile, the plain conversion below applies, as without one.
        with suppress(ImageCms.PyCMSError):
            source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    if image.has_transparency_data and not ignore_alpha:
        image = _composite_on_background(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _composite_on_background(image: Image.Image) -> Image.Image:
    """On white, as viewers do, unless most visible pixels are white: those go on mid-gray."""
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return image
    visible_counts = image.convert("L").histogram(mask=alpha)
    is_mostly_white = 2 * sum(visible_counts[NEAR_WHITE:]) > sum(visible_counts)
    background = Image.new("RGBA", image.size, "gray" if is_mostly_white else "white")
    return Image.alpha_composite(background, image)
