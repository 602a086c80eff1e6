"""ResNet18 of basic blocks, 512-d (He et al. 2016): torchvision's, CloserLook's and FEAT's."""

from collections import OrderedDict
from typing import Literal

from torch import nn

from fscli.backbones._interface import Backbone, BackboneSettings
from fscli.images.preprocess import Preprocessing


class BasicResNet18(Backbone):
    class Settings(BackboneSettings):
        stem: Literal["strided", "plain"] = "strided"
        """A 7 × 7 convolution and a pooling that quarter the side, or FEAT's 3 × 3 convolution."""

    def __init__(self, settings: Settings, preprocessing: Preprocessing) -> None:
        from torchvision.models import resnet18  # It takes a second to import.

        layers = OrderedDict(list(resnet18().named_children())[:-2])
        if settings.stem == "plain":
            layers["conv1"] = nn.Conv2d(3, 64, 3, padding=1, bias=False)
            del layers["maxpool"]
        super().__init__(settings, preprocessing, nn.Sequential(layers))
