"""Generated inputs of the benchmarks' shapes, and workspaces with no work to reuse."""

import shutil
import tempfile
from contextlib import contextmanager

import numpy as np
from PIL import Image

import fscli


def prepare_random_images(directory, size, per_class, classes=(64, 5, 5)):
    """Images with a little class signal. Training takes as long on any pixels."""
    rng, source = np.random.default_rng(0), directory / f"images-{size}-{per_class}"
    for split, count in zip(("train", "val", "test"), classes, strict=True):
        for number in range(count):
            (target := source / split / f"{split}{number}").mkdir(parents=True)
            color = rng.integers(0, 56, 3)
            for image in range(per_class):
                pixels = (color + rng.integers(0, 200, (size, size, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(target / f"{image}.bmp")
    data = fscli.prepare_data(source, workdir=directory / "data")
    shutil.rmtree(source)
    return data


def make_realistic_features(dimensions, classes, images, rng):
    """Like a network's: non-negative, of low effective rank, about 65% right at 5-way 1-shot."""
    latent = 48
    scales = np.arange(1, latent + 1) ** -0.4
    labels = np.arange(classes).repeat(images)
    codes = 0.8 * rng.normal(size=(classes, latent))[labels] + rng.normal(
        size=(len(labels), latent)
    )
    mixing = np.random.default_rng(1).normal(size=(latent, dimensions))
    values = (
        0.15 * (codes * scales) @ mixing + 0.3 + 0.1 * rng.normal(size=(len(labels), dimensions))
    )
    return {"features": values.clip(min=0).astype(np.float32), "labels": labels}


@contextmanager
def make_temporary_workdir(directory):
    with tempfile.TemporaryDirectory(dir=directory) as path:
        yield path
