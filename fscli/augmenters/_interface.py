"""What an augmenter is: it learns from the base classes once, then generates for single images.

What it makes for an image depends on that image and the base classes alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fscli.augmenters import AUGMENTERS
from fscli.config.component import Component
from fscli.features.format import FeatureSplit, Fields, gather_rows
from fscli.settings import Values


@dataclass(frozen=True)
class Source:
    """What an augmenter is built for. The functions fetch on demand what may not exist."""

    dimensions: int
    device: torch.device
    get_base: Callable[[], FeatureSplit]
    get_generator: Callable[[], nn.Module | None]
    """The generator that the model's method hands over, if it trained one."""

    def base_tensors(self) -> tuple[Tensor, Tensor]:
        """The base features [n, D] and their labels [n]."""
        base = self.get_base()
        return base.features.to(self.device), torch.from_numpy(base.labels).to(self.device)


class Augmenter(Component, nn.Module):
    """`__init__` builds any layers, `fit` learns, and `generate` samples from torch's generator.

    `state_dict` holds what `fit` learned: its layers' weights, and what it gave `register_buffer`.
    """

    per_image = 5
    """How many features it makes for an image by default."""
    counts_by_class = False
    """Whether, by default, the support images of a class share that many between them."""
    evaluation: Values = {}
    """The classifier and transform of its paper, where it needs its own."""
    settings_without_base: Values = {}
    """The settings under which it uses only what a model was trained with, as `predict` must."""

    def __init__(self, settings: Any, source: Source) -> None:
        super().__init__()
        self.settings = settings

    def fit(self, source: Source) -> None:
        """Learn from the base classes. Gradients are enabled, and the layers are on the device."""

    def generate(self, images: Fields, count: int) -> Tensor:
        """[n, count, D]"""
        raise NotImplementedError

    def per_image_arrays(self, images: Fields, count: int) -> Fields:
        """What is stored for each image."""
        return {"generated": self.generate(images, count)}

    def shared_arrays(self) -> Fields:
        """What is stored once."""
        return {}

    @staticmethod
    def sample(stored: Fields, rows: Tensor, count: int) -> Tensor:
        """[..., count, D] for `rows` [...], the same whenever a row is asked for."""
        return gather_rows(stored["generated"][:, :count], rows)

    @classmethod
    def create_fitted(cls, settings: Any, source: Source) -> "Augmenter":
        with torch.enable_grad():
            augmenter = cls(settings, source).to(source.device)
            augmenter.fit(source)
        return augmenter.eval().requires_grad_(False)

    @classmethod
    def restore(cls, settings: Any, source: Source, state: Mapping[str, Tensor]) -> "Augmenter":
        """From the `state_dict` of a fitted one, without the base classes."""
        augmenter = cls(settings, source)
        for name in state.keys() - augmenter.state_dict().keys():
            augmenter.register_buffer(name, state[name].clone())
        augmenter.load_state_dict(state)
        return augmenter.to(source.device).eval().requires_grad_(False)


def hash_indices(rows: Tensor, count: int, limit: int, salt: int) -> Tensor:
    """[..., count] pseudorandom numbers below `limit`, hashed from the row and the salt."""
    low_bits = 2**31 - 1
    state = rows[..., None] * 1_000_003 + torch.arange(count, device=rows.device) + salt * 7_368_787
    for multiplier in (0x2C1B3C6D, 0x297A2D39, 0x1B873593):
        state = (state & low_bits) * multiplier & low_bits
        state = state ^ (state >> 15)
    return state % limit


def load_augmenter(name: str) -> type[Augmenter]:
    return AUGMENTERS.load(name)
