description: A Conv4 that trains and evaluates in a minute on one core, on CUB
prepare-data:
  split: cub
  size: 64
pretrain:
  method: best
  patch_size: 4
  widths: 32, 48, 96, 256
  center_features: true
  epochs: 9
  padding: 0.06
  jitter: 0
  validations: 0
extract-features:
  crops: none
  max_base_per_class: 10
eval-episodes:
  shots: 1, 5
  episodes: 10000
  transform: l2+center+l2
