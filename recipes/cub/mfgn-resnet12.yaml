description: MFGN with ResNet12 on CUB, as in its paper
extends: cub/mfgn-conv4
pretrain:
  backbone: resnet12
