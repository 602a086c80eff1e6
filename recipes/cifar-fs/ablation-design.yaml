description: What MFGN's paper leaves open, and our bank against its fresh targets
extends: cifar-fs/mfgn-conv4
eval-episodes:
  split: val
  episodes: 2000
variants:
  - pretrain.targets: bank
  - pretrain.pools: 4
  - pretrain.depth: 4
  - pretrain.targets: fresh
