"""The baseline with a cosine head (Chen et al. 2019, A Closer Look at Few-shot Classification).

Departures: the logits are pure cosines times `scale`, as in the paper, where the released code
also learns a length for each class. The optimizer and schedule are those of our `baseline`.
"""

from pydantic import Field

from fscli.backbones._interface import Backbone
from fscli.methods._layers import CosineLinear
from fscli.methods.baseline import Baseline
from fscli.settings import Options


class BaselinePlusPlus(Baseline):
    evaluation = {"classifier": "cosine", "transform": "none"}

    class Settings(Options):
        scale: float = Field(10, gt=0)
        """What the cosines are multiplied by."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.classifier = CosineLinear(backbone.dimensions, classes, settings.scale)
