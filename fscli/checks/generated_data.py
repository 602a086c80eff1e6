"""Small data sets on which a component that works must learn."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscli.stages.prepare_data import prepare_data
from fscli.store.artifacts import Artifact

CLASS_COUNT, IMAGE_SIZE = 5, 16
IMAGES_PER_CLASS = {"train": 64, "val": 16, "test": 6}
FREQUENCIES = ((0.5, 0), (0, 0.5), (0.5, 0.5), (0.25, 0), (0, 0.25))
"""Of each class's stripes, in cycles per pixel along y and x."""


def prepare_textures(directory: Path) -> Artifact:
    """Faint stripes under strong random colors, which random features mostly describe instead.

    Every split has new images of the same five textures, so a short training shows on all.
    """
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE]
    for split, count in IMAGES_PER_CLASS.items():
        for label, (along_y, along_x) in enumerate(FREQUENCIES):
            (target := directory / "textures" / split / f"{split}-{label}").mkdir(parents=True)
            stripes = 14 * np.sign(np.cos(2 * np.pi * (along_y * y + along_x * x) + 0.5))
            for index in range(count):
                colors = Image.fromarray(rng.integers(30, 226, (2, 2, 3), np.uint8))
                background = np.asarray(colors.resize((IMAGE_SIZE, IMAGE_SIZE)))
                pixels = background + stripes[..., None] + rng.normal(0, 4, background.shape)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(target / f"{index}.png")
    return prepare_data(directory / "textures", workdir=directory)


def make_clusters(class_count: int, count: int, seed: int, dimensions: int = 24) -> Tensor:
    """[classes, count, dimensions]: non-negative unit features in well-separated classes."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.randn(class_count, 1, dimensions, generator=generator)
    rows = (
        1 + means + 0.4 * torch.randn(class_count, count, dimensions, generator=generator)
    ).relu()
    return torch.nn.functional.normalize(rows, dim=-1)
