description: MFGN with ResNet12 on Stanford Dogs, as in its paper
extends: stanford-dogs/mfgn-conv4
pretrain:
  backbone: resnet12
