description: MFGN with ResNet18 on CIFAR-FS, as in its paper
extends: cifar-fs/mfgn-conv4
pretrain:
  backbone: resnet18
