description: MFGN with ResNet18 on CUB, as in its paper
extends: cub/mfgn-conv4
pretrain:
  backbone: resnet18
