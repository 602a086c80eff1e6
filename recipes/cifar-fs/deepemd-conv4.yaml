description: DeepEMD with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: deepemd
  init_epochs: 60
  epochs: 10
