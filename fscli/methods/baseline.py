"""Cross-entropy on the base classes (Chen et al. 2019, A Closer Look at Few-shot Classification).

At test time a new linear head is fitted to each episode. Departure: the optimizer and schedule are
MFGN's, not Adam for 200 epochs, so that this is MFGN without its decoder.
"""

import torch.nn.functional as F
from torch import nn

from fscli.backbones._interface import Backbone
from fscli.images.batches import Batch
from fscli.methods._interface import Method, Terms
from fscli.settings import Options


class Baseline(Method):
    evaluation = {"classifier": "linear", "transform": "none"}
    any_size = True

    def __init__(self, backbone: Backbone, settings: Options, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.classifier = nn.Linear(backbone.dimensions, classes)

    def forward(self, batch: Batch) -> Terms:
        return {"loss": F.cross_entropy(self.classifier(self.backbone(batch.images)), batch.labels)}
