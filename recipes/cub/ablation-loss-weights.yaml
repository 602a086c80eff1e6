description: A coarse grid of λ and γ (MFGN's figure 3)
extends: cub/mfgn-conv4
variants:
  - {pretrain.lambda: 1, pretrain.gamma: 1}
  - {pretrain.lambda: 0, pretrain.gamma: 1}
  - {pretrain.lambda: 0.4, pretrain.gamma: 1}
  - {pretrain.lambda: 1, pretrain.gamma: 0}
  - {pretrain.lambda: 1, pretrain.gamma: 0.4}
  - {pretrain.lambda: 0.4, pretrain.gamma: 0.8}
