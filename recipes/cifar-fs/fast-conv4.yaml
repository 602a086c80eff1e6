description: A Conv4 that trains and evaluates in about three minutes on one core, on CIFAR-FS
extends: cifar-fs/best-conv4
pretrain:
  patch_size: 2
  batch_size: 128
  epochs: 8
  padding: 0.06
  jitter: 0
  validations: 0
extract-features:
  max_base_per_class: 100
