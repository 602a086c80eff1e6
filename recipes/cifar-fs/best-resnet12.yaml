description: The default method with a ResNet12 at a quarter of the standard width, on CIFAR-FS
extends: cifar-fs/best-conv4
pretrain:
  backbone: resnet12
  widths: 16, 40, 80, 160
  drop_rate: 0
  batch_size: 128
  epochs: 8
  validations: 0
extract-features:
  max_base_per_class: 100
