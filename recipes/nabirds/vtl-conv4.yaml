description: VTL with Conv4 on NABirds, as cub/vtl-conv4
extends: cub/vtl-conv4
prepare-data:
  split: nabirds
