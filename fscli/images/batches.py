"""Training batches: which images each step sees, and their augmented images."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fscli.images.augment import Augmentation, to_float
from fscli.images.sampling import ClassIndex, Indices


@dataclass(frozen=True)
class Batch:
    """The leading shape is the sampler's: [B], [B, 1 + classmates] or [B, ways, images]."""

    images: Tensor  # [..., 3, H, W] in [0, 1]
    labels: Tensor  # [...]
    indices: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))
    """[...]: each image's index among the training images."""
    step: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.int64))
    """The steps taken so far. It is a tensor, since a CUDA graph would freeze a number."""
    progress: Tensor = field(default_factory=lambda: torch.zeros(()))
    """`step` as a fraction of the run's steps."""


class Sampler(Protocol):
    def count_steps(self, image_count: int, batch_size: int) -> int:
        """In an epoch over this many training images."""

    def sample_epoch(self, rng: np.random.Generator, labels: Indices, batch_size: int) -> Indices:
        """Indices [steps, batch_size, ...] of the images, drawn from `rng` alone."""


@dataclass(frozen=True)
class Shuffled:
    """Each image once an epoch, alone or followed by `classmates` random images of its class."""

    classmates: int = 0

    def count_steps(self, image_count: int, batch_size: int) -> int:
        return max(1, image_count // batch_size)

    def sample_epoch(self, rng: np.random.Generator, labels: Indices, batch_size: int) -> Indices:
        shape = (self.count_steps(len(labels), batch_size), batch_size)
        indices = np.resize(rng.permutation(len(labels)), shape)
        if not self.classmates:
            return indices
        others = ClassIndex(labels).sample_same_class_indices(rng, labels, self.classmates)
        return np.concatenate([indices[..., None], others[indices]], axis=-1)


@dataclass(frozen=True)
class Episodic:
    """Random episodes, as many an epoch as hold about one pass over the images."""

    ways: int
    images_per_way: int

    def count_steps(self, image_count: int, batch_size: int) -> int:
        return max(1, round(image_count / (batch_size * self.ways * self.images_per_way)))

    def sample_epoch(self, rng: np.random.Generator, labels: Indices, batch_size: int) -> Indices:
        class_index, steps = ClassIndex(labels), self.count_steps(len(labels), batch_size)
        classes = class_index.sample_classes(rng, steps * batch_size, self.ways)
        return class_index.sample_indices(
            rng, classes.reshape(steps, batch_size, -1), self.images_per_way
        )


class TrainingImages:
    """The training images, kept on the device if they take under half of its free memory."""

    def __init__(
        self, pixels: np.ndarray, labels: Indices, augmentation: Augmentation, device: torch.device
    ) -> None:
        self.labels, self.augmentation, self.device = labels, augmentation, device
        fits = device.type == "cuda" and pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 2
        self.storage_device = device if fits else torch.device("cpu")
        self._pixels = torch.from_numpy(pixels).to(self.storage_device)
        self._labels = torch.from_numpy(labels).to(self.storage_device)

    def make_batch(self, indices: Tensor) -> Batch:
        """`indices` must be on `storage_device`."""
        pixels, labels = self._pixels.index_select(0, indices.flatten()), self._labels[indices]
        if self.storage_device != self.device:
            pixels, labels, indices = map(self._transfer, (pixels, labels, indices))
        return Batch(
            self.augmentation(to_float(pixels)).unflatten(0, indices.shape), labels, indices
        )

    def _transfer(self, values: Tensor) -> Tensor:
        pinned = self.device.type == "cuda"
        return (values.pin_memory() if pinned else values).to(self.device, non_blocking=pinned)
