description: MFGN's table 3: training on base classes against base + val
extends: cub/mfgn-conv4
variants:
  - pretrain.train_on: base
  - pretrain.train_on: base+val
