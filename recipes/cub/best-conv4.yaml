description: Our most accurate Conv4, on CUB
prepare-data:
  split: cub
pretrain:
  method: best
augment:
  noise: 2
eval-episodes:
  shots: 1, 5
  episodes: 10000
  transform: auto
