description: The number of generated features (MFGN's table 4)
extends: cub/mfgn-conv4
eval-episodes:
  per_image: 0, 1, 2, 3, 4, 5
