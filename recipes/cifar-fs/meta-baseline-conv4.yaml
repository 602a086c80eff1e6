description: Meta-Baseline with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: meta-baseline
  init_epochs: 60
  epochs: 20
