description: FEAT with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: feat
  init_epochs: 60
  epochs: 40
