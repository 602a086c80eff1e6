description: ANIL with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: anil
