description: MFGN with ResNet12 on miniImageNet, as in its paper
extends: mini-imagenet/mfgn-conv4
pretrain:
  backbone: resnet12
