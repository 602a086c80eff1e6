description: MFGN with Conv4 on Stanford Dogs, as in its paper
extends: cub/mfgn-conv4
prepare-data:
  split: stanford-dogs
