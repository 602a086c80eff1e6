description: MFGN with Conv4 on miniImageNet, as in its paper
extends: cifar-fs/mfgn-conv4
prepare-data:
  split: mini-imagenet
pretrain:
  crop: padded
  padding: 0.095  # 8 px
