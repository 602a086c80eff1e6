description: Learned variance against Gaussian noise, by number (VTL's figure 4)
extends: cub/vtl-conv4
eval-episodes:
  generated_weight: equal
  shots: 1
  per_image: 0, 1, 2, 3, 4, 5
variants:
  - augment.method: vtl
  - augment.method: noise
