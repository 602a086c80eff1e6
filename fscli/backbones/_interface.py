"""What a backbone is: layers that make a feature map, and a head that makes a vector of it."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones import BACKBONES
from fscli.config.component import Component
from fscli.errors import UsageError
from fscli.images.preprocess import Preprocessing
from fscli.settings import ListOf, Options

DENSE_SIZE = 640
POOLED_HEADS = ("average", "rms", "max")

Widths = Annotated[ListOf[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=4, max_length=4)]
"""The channel counts of four blocks or stages."""


class BackboneSettings(Options):
    head: Literal["average", "rms", "max", "flatten", "dense"] = "average"
    """How the map becomes a vector. `rms` is the root mean square, and `dense` a layer of 640."""


class Backbone(Component, nn.Module):
    """Takes images in [0, 1] and gives float32. Only the layers compute in bf16."""

    Settings: type[BackboneSettings] = BackboneSettings
    any_size = True
    """Whether its layers take images of another size than they were built for."""
    mean: Tensor
    std: Tensor

    def __init__(self, settings: Any, preprocessing: Preprocessing, layers: nn.Module) -> None:
        super().__init__()
        self.settings, self.preprocessing, self.layers = settings, preprocessing, layers
        self.bf16 = False
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        with torch.no_grad():
            probe = self.eval().maps(torch.zeros(1, 3, preprocessing.size, preprocessing.size))
        self.train()
        self.map_shape = tuple(probe.shape[1:])
        self.dense = nn.Linear(probe.numel(), DENSE_SIZE) if settings.head == "dense" else None
        self.dimensions = self.embed(probe).shape[1]

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def autocast(self) -> torch.autocast:
        """For the layers, and for any heavy part of a method. CUDA graphs forbid the cache."""
        kind = self.mean.device.type
        return torch.autocast(kind, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def maps(self, images: Tensor) -> Tensor:
        """[B, C, h, w]"""
        with self.autocast():
            return self.layers(self.normalize(images)).float()

    def normalize(self, images: Tensor) -> Tensor:
        return channels_last((images - self.mean) / self.std)

    def embed(self, maps: Tensor) -> Tensor:
        """[B, dimensions]"""
        if self.settings.head == "average":
            return maps.mean(dim=(2, 3))
        if self.settings.head == "rms":
            return (maps.square().mean(dim=(2, 3)) + 1e-6).sqrt()
        if self.settings.head == "max":
            return maps.amax(dim=(2, 3))
        return maps.flatten(1) if self.dense is None else self.dense(maps.flatten(1))

    def forward(self, images: Tensor) -> Tensor:
        return self.embed(self.maps(images))


def channels_last(maps: Tensor) -> Tensor:
    """`contiguous(memory_format=torch.channels_last)`, in a form that works under `vmap`."""
    return maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def check_size(preprocessing: Preprocessing, stride: int) -> None:
    if preprocessing.size < stride:
        raise UsageError(
            f"Images of {preprocessing.size} px are too small for a backbone that downsamples by "
            f"{stride}. Prepare them with --size {stride} or more."
        )


def load_backbone(name: str) -> Any:
    """The backbone's class. Call it with its settings and the preprocessing."""
    return BACKBONES.load(name)
