description: The methods of VTL's table 1 with Conv4 at 48 px, fine-tuned for two epochs from one baseline
prepare-data:
  split: cub-vtl
  size: 48
pretrain:
  widths: 24, 48, 96, 160
  pools: 3
  head: average
  crop: reflected
  jitter: 0.2
  init: baseline
  init_settings: &start
    method: baseline
    init: ""
    epochs: 25
    batch_size: 64
    optimizer: muon
    lr: 0.03
    backbone_lr_factor: 1
    weight_decay: 0.3
    schedule: linear
    warmup: 0.03
    validations: 0
    val_episodes: 500
  epochs: 2
  optimizer: adam
  lr: 0.003
  backbone_lr_factor: 0.05
  weight_decay: 0
  schedule: cosine
  validations: 2
  val_episodes: 200
eval-episodes:
  shots: 1, 5
  episodes: 600
# Every step sees 80 images. Four small episodes show twenty classes, where one large one shows five.
# `mtl`, `feat` and `hgnn` give the backbone a tenth of the rate themselves.
variants:
  - pretrain: *start
  - pretrain: *start
    augment: {method: delta-encoder}
    eval-episodes: {generated_weight: equal, verdict: false}  # Tuning the weight would take longest of all.
  - pretrain: {method: baseline++, batch_size: 80, heads_first: 0.3}
  - pretrain: {method: matchingnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: protonet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: relationnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: mtl, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 1}
  - pretrain: {method: metaoptnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: vtl, batch_size: 80, heads_first: 0.3}
    augment:
  - pretrain: {method: maml, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 0.15, first_order: true, inner_lr: 0.08, inner_backbone_factor: 0.03, val_episodes: 50}
    eval-episodes: {episodes: 200}
  - pretrain: {method: adacnn, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.0003, backbone_lr_factor: 0.5}
  - pretrain: {method: lrpabn, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: mattml, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 0.15}
  - pretrain: {method: hgnn, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 1}
