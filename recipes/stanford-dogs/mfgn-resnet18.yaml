description: MFGN with ResNet18 on Stanford Dogs, as in its paper
extends: stanford-dogs/mfgn-conv4
pretrain:
  backbone: resnet18
