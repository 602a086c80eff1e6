"""A small generated data set: glyphs in matplotlib's fonts, distorted, colored and cluttered."""

import functools
import math
import random
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fscli.images.source_images import SourceImage
from fscli.sources.listing import Listing

SIZE = 32
IMAGES_PER_CLASS = 60
CANVAS = 48
# No two of these differ only in size or by a mirror flip, which augmentation would erase.
GLYPHS = "ABCDEFGHJKLMNPQRSTUVWXYZabefghikmnprty2345678&?@#%$ΓΔΘΞΠΣΦΨΩαβδζηλμξπσφψБЖЦЧШЪЮ£"
FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSansMono-Bold", "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneralBol"),
)
SPLIT_CYCLE = ("base", "val", "base", "novel", "base")


def generate_demo() -> Listing:
    rng, noise = random.Random(0), np.random.RandomState(0)  # Streams that no release changes.
    images = []
    for number, glyph in enumerate(GLYPHS):
        shapes = [_draw_glyph(glyph, font) for font in FONTS]
        label, split = f"{number:02d}-{glyph}", SPLIT_CYCLE[number % len(SPLIT_CYCLE)]
        pixel_noise = noise.normal(0, 12, (IMAGES_PER_CLASS, SIZE, SIZE, 3))
        for row in range(IMAGES_PER_CLASS):
            image = _paint_image(_distort_mask(shapes[row % len(shapes)], rng), rng)
            pixels = (np.asarray(image) + pixel_noise[row]).clip(0, 255).astype(np.uint8)
            images.append(SourceImage(label, f"{row:02d}", split, content=pixels))
    return Listing("demo", images)


@functools.cache
def _load_font(name: str) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")
    return ImageFont.truetype(path, 34, layout_engine=ImageFont.Layout.BASIC)


def _draw_glyph(glyph: str, font: str) -> Image.Image:
    mask = Image.new("L", (CANVAS, CANVAS))
    left, top, right, bottom = _load_font(font).getbbox(glyph)
    corner = (CANVAS - left - right) / 2, (CANVAS - top - bottom) / 2
    ImageDraw.Draw(mask).text(corner, glyph, fill=255, font=_load_font(font))
    return mask


def _distort_mask(mask: Image.Image, rng: random.Random) -> Image.Image:
    """Rotate, scale, shift and warp, by moving the four corners of the view."""
    angle, radius = rng.uniform(-0.35, 0.35), CANVAS * rng.uniform(0.55, 0.75)
    x, y = (CANVAS / 2 + rng.uniform(-3, 3) for _ in range(2))
    corners = []
    for quarter in (2.5, 1.5, 0.5, 3.5):  # Pillow's order: counterclockwise from the top left.
        direction = angle + quarter * math.pi / 2
        corners.append(x + radius * math.cos(direction) + rng.uniform(-4, 4))
        corners.append(y + radius * math.sin(direction) + rng.uniform(-4, 4))
    return mask.transform((SIZE, SIZE), Image.Transform.QUAD, corners, Image.Resampling.BILINEAR)


def _paint_image(mask: Image.Image, rng: random.Random) -> Image.Image:
    def sample_color(low: int, high: int) -> tuple[int, ...]:
        return tuple(int(rng.uniform(low, high)) for _ in range(3))

    image = Image.new("RGB", (SIZE, SIZE), sample_color(0, 120))
    for _ in range(3):
        ends = [rng.uniform(0, SIZE) for _ in range(4)]
        ImageDraw.Draw(image).line(ends, sample_color(40, 220), width=1 + (rng.random() < 0.4))
    image.paste(sample_color(120, 256), mask=mask)
    return image
