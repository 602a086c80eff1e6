description: MFGN with Conv4 on CIFAR-FS, as in its paper
extends: cub/mfgn-conv4
prepare-data:
  split: cifar-fs
pretrain:
  epochs: 60
  milestones: 0.6667, 0.8333  # epochs 40 and 50
