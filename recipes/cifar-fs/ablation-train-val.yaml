description: Training on base classes against base + val (MFGN's table 3)
extends: cifar-fs/mfgn-conv4
variants:
  - pretrain.train_on: base
  - pretrain.train_on: base+val
