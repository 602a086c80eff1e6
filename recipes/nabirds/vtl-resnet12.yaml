description: VTL with ResNet12 on NABirds
extends: nabirds/vtl-conv4
pretrain:
  backbone: resnet12
  drop_size: 2
