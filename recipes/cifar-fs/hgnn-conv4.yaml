description: HGNN (our reconstruction) with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: hgnn
  init_epochs: 60
  epochs: 40
