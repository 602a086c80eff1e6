description: MTL with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: mtl
  init_epochs: 60
  epochs: 10
