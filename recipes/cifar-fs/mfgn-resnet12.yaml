description: MFGN with ResNet12 on CIFAR-FS, as in its paper
extends: cifar-fs/mfgn-conv4
pretrain:
  backbone: resnet12
