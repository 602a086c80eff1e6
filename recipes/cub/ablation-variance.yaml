description: Whether any weights of VTL's terms give its own posterior a gain over noise
extends: cub/vtl-conv4
augment:
  variance: posterior
eval-episodes:
  split: val
  shots: 1
  episodes: 2000
  generated_weight: equal
variants:
  - {pretrain.reconstruction: 1}
  - {pretrain.reconstruction: 1600}  # at 84 px, the sum of eq. 7
  - {pretrain.reconstruction: 1600, pretrain.detach_backbone: true}
  - {pretrain.kl_weight: 0.001}
  - {pretrain.kl_weight: 0.001, pretrain.scale: 0}
