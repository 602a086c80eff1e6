description: MFGN with Conv4 on CUB, as in its paper
prepare-data:
  split: cub
pretrain:
  method: mfgn
  epochs: 80
  milestones: 0.75, 0.875  # epochs 60 and 70
augment:
  per_image: 5
eval-episodes:
  shots: 1, 5
  episodes: 10000
  generated_weight: equal
