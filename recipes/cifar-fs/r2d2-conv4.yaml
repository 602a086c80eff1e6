description: R2D2 with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: r2d2
