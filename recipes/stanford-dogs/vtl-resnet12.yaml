description: VTL with ResNet12 on Stanford Dogs
extends: stanford-dogs/vtl-conv4
pretrain:
  backbone: resnet12
  drop_size: 2
