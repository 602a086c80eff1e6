"""The few-shot ResNet12 with DropBlock, 64-160-320-640 (Lee et al. 2019; Tian et al. 2020)."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone, BackboneSettings, Widths, check_size
from fscli.backbones._winograd import Conv3x3
from fscli.images.preprocess import Preprocessing
from fscli.settings import Added

STANDARD_WIDTHS = (64, 160, 320, 640)
SLOPE = 0.1
RAMP_STEPS = 40_000


class DropBlock(nn.Module):
    """Zeroes squares of each channel, at a rate that rises over the first training steps."""

    steps: Tensor

    def __init__(self, rate: float, size: int) -> None:
        super().__init__()
        self.rate, self.size = rate, size
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return maps
        rate = self.rate * (self.steps.add_(1) / RAMP_STEPS).clamp(max=1)
        side = maps.shape[-1]
        size = min(self.size, side)
        position_count = side - size + 1
        samples = torch.rand(*maps.shape[:2], position_count, position_count, device=maps.device)
        corners = (samples < rate * side**2 / (size * position_count) ** 2).float()
        keep = 1 - F.max_pool2d(F.pad(corners, [size - 1] * 4), size, stride=1)
        return maps * (keep / keep.mean().clamp(min=1e-6)).to(maps.dtype)


def _add_batch_norm(layer: nn.Conv2d) -> nn.Sequential:
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="leaky_relu")
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels))


class Block(nn.Module):
    """Three convolutions and a shortcut. The first block of a stage also halves the map."""

    def __init__(self, inputs: int, outputs: int, downsample: bool) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _add_batch_norm(Conv3x3(inputs, outputs)),
            nn.LeakyReLU(SLOPE, inplace=True),
            _add_batch_norm(Conv3x3(outputs, outputs)),
            nn.LeakyReLU(SLOPE, inplace=True),
            _add_batch_norm(Conv3x3(outputs, outputs)),
        )
        self.shortcut: nn.Module = nn.Identity()
        self.pool: nn.Module = nn.Identity()
        if downsample:
            self.shortcut = _add_batch_norm(nn.Conv2d(inputs, outputs, 1, bias=False))
            self.pool = nn.MaxPool2d(2)

    def forward(self, maps: Tensor) -> Tensor:
        return F.leaky_relu(self.pool(self.residual(maps) + self.shortcut(maps)), SLOPE)


class ResNet12(Backbone):
    blocks_per_stage = (1, 1, 1, 1)

    class Settings(BackboneSettings):
        widths: Annotated[Widths, Added(list(STANDARD_WIDTHS))] = STANDARD_WIDTHS
        """The channels of each stage."""
        drop_rate: float = Field(0.1, ge=0, lt=1)
        """Dropout after the first two stages, and DropBlock after the last two."""
        drop_size: int = Field(0, ge=0)
        """The side of DropBlock's squares. 0 takes that of the last map: 5 at 84 px, 2 at 32."""

    def __init__(self, settings: Settings, preprocessing: Preprocessing) -> None:
        check_size(preprocessing, stride=16)
        rate, size = settings.drop_rate, settings.drop_size or preprocessing.size // 16
        layers, widths = nn.Sequential(), (3, *settings.widths)
        for stage, count in enumerate(self.blocks_per_stage):
            inputs, outputs = widths[stage : stage + 2]
            layers.append(Block(inputs, outputs, downsample=True))
            layers.extend(Block(outputs, outputs, downsample=False) for _ in range(count - 1))
            if rate:
                layers.append(nn.Dropout(rate) if stage < 2 else DropBlock(rate, size))
        super().__init__(settings, preprocessing, layers)
