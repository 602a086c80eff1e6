description: VTL with Conv4 on CUB, with our fitted posterior in place of the paper's
prepare-data:
  split: cub-vtl
pretrain:
  method: vtl
  epochs: 100
augment:
  per_image: 5
eval-episodes:
  shots: 1, 5
  episodes: 10000
