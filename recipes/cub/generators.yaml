description: Every generator that fits frozen features, on one baseline
extends: cifar-fs/baseline-conv4
prepare-data:
  split: cub
pretrain:
  epochs: 80
eval-episodes:
  episodes: 600  # dc fits 3,750 rows in each
  classifier: logreg
  transform: power+l2
variants:
  - augment.method: noise
  - augment.method: dc
  - augment.method: delta-encoder
  - augment.method: afhn
  - augment.method: mfgn
  - augment.method: vtl
  - augment.method: rectifier
