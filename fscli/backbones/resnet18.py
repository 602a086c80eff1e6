"""ResNet12 with two blocks in its last two stages: 18 layers, 640-d (Tian et al. 2020)."""

from fscli.backbones.resnet12 import ResNet12


class ResNet18(ResNet12):
    blocks_per_stage = (1, 1, 2, 2)
