"""Preparing full-size JPEGs, against a plain Pillow loop."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import fscli
from tests.benchmarks.timing import Row, side_by_side

SIZE = 84
# Name, width and height, and count.
PHOTOS = (("ImageNet-size", (500, 375), 2000), ("12-megapixel", (4000, 3000), 30))


def write_photos(root: Path, shape: tuple[int, int], count: int) -> None:
    """Smooth color with noise, which compresses to about 2 bits a pixel as photos do."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(20, 236, (shape[1] // 24, shape[0] // 24, 3), np.uint8))
    noise = rng.integers(-6, 7, (shape[1], shape[0], 1), np.int16)
    pixels = (np.asarray(coarse.resize(shape)) + noise).clip(0, 255).astype(np.uint8)
    for number in range(count):
        path = root / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(pixels, divmod(number * 7, 400), (0, 1))).save(path, quality=90)


def measure_rates(source: Path, workdir: Path) -> list[float]:
    def run_fscli() -> int:
        shutil.rmtree(workdir, ignore_errors=True)
        return fscli.prepare_data(source, size=SIZE, workdir=workdir).summary["images"]

    def run_baseline() -> int:
        paths = sorted(source.glob("*/*.jpg"))
        images = [np.asarray(Image.open(p).convert("RGB").resize((SIZE, SIZE))) for p in paths]
        np.save(workdir / "plain.npy", np.stack(images))
        return len(paths)

    return side_by_side(run_fscli, run_baseline)


def rows(directory: Path) -> Iterator[Row]:
    for name, shape, count in PHOTOS:
        write_photos(directory / name, shape, count)
        rate, baseline_rate = measure_rates(directory / name, directory / "prepared")
        yield Row(f"prepare-data, {name} JPEGs", "image", rate, baseline_rate, target=2)
