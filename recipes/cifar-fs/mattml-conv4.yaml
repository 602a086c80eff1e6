description: MattML (our reconstruction) with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: mattml
