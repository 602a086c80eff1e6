description: The baseline with Conv4 on CIFAR-FS, for 60 epochs
prepare-data:
  split: cifar-fs
pretrain:
  method: baseline
  epochs: 60
eval-episodes:
  shots: 1, 5
