"""Four blocks of convolution, batch norm and ReLU (Vinyals et al. 2016).

MFGN's form is the default: three poolings and a global average, 64-d. VTL's has `pools: 4` and
`head: dense`, 640-d.
"""

from typing import Annotated

from pydantic import Field
from torch import nn

from fscli.backbones._interface import Backbone, BackboneSettings, Widths, check_size
from fscli.backbones._patch_whitening import PatchWhitening
from fscli.backbones._winograd import Conv3x3
from fscli.images.preprocess import Preprocessing
from fscli.settings import Added


def block(inputs: int, outputs: int, pool: bool) -> nn.Sequential:
    # Pooling before the ReLU is the same function, on a quarter of the values.
    return nn.Sequential(
        Conv3x3(inputs, outputs),
        nn.BatchNorm2d(outputs),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.ReLU(inplace=True),
    )


class Conv4(Backbone):
    class Settings(BackboneSettings):
        widths: Widths = (64, 64, 64, 64)
        """The channels of each block."""
        pools: int = Field(3, ge=0, le=4)
        """How many of the blocks, from the first, halve the map."""
        patch_size: Annotated[int, Field(ge=0, le=32), Added(0)] = 0
        """Above 0, the first block is a fixed whitening of patches of this side, and cheaper."""

    def __init__(self, settings: Settings, preprocessing: Preprocessing) -> None:
        widths, pools, patch_size = (3, *settings.widths), settings.pools, settings.patch_size
        check_size(preprocessing, patch_size * 2 ** max(0, pools - 1) if patch_size else 2**pools)
        layers = nn.Sequential(
            PatchWhitening(patch_size, widths[1]) if patch_size else block(3, widths[1], pools > 0),
            *(block(widths[i], widths[i + 1], i < pools) for i in range(1, 4)),
        )
        super().__init__(settings, preprocessing, layers)
