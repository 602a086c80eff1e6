description: MetaIRNet's fusion, without its GAN, with Conv4 on CIFAR-FS
extends: cifar-fs/baseline-conv4
pretrain:
  method: metairnet-fusion
