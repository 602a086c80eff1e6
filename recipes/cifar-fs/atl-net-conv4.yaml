description: ATL-Net with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: atl-net
