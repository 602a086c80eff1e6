description: VTL with ResNet12 on CUB
extends: cub/vtl-conv4
pretrain:
  backbone: resnet12
  drop_size: 2
