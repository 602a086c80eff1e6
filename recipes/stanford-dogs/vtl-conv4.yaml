description: VTL with Conv4 on Stanford Dogs, as cub/vtl-conv4
extends: cub/vtl-conv4
prepare-data:
  split: stanford-dogs-vtl
