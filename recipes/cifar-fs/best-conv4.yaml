description: Our most accurate Conv4, on CIFAR-FS
extends: cub/best-conv4
prepare-data:
  split: cifar-fs
augment:
  noise: 0
  inverse_temperature: 2
