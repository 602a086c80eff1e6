description: VTL's samples as in its paper, beside those of our fitted posterior
extends: cub/vtl-conv4
eval-episodes:
  generated_weight: equal
variants:
  - augment.variance: posterior
  - augment.variance: classmates
