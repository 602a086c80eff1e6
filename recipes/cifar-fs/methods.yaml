description: Every compared method, fine-tuned for one epoch from one baseline
prepare-data:
  split: cifar-fs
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
    epochs: 16
    batch_size: 64
    optimizer: muon
    lr: 0.03
    backbone_lr_factor: 1
    weight_decay: 0.1
    schedule: linear
    warmup: 0.03
    validations: 0
    val_episodes: 500
  epochs: 1
  optimizer: adam
  lr: 0.003
  backbone_lr_factor: 0.05
  weight_decay: 0
  schedule: cosine
  validations: 1
  val_episodes: 200
eval-episodes:
  shots: 1, 5
  episodes: 600
# Every step sees 80 images. Four small episodes show twenty classes, where one large one shows five.
# `mtl`, `feat` and `hgnn` give the backbone a tenth of the rate themselves.
variants:
  - pretrain: *start
  - pretrain: {method: rfs, batch_size: 80, warm_start: true}
  - pretrain: {method: baseline++, batch_size: 80, heads_first: 0.3}
  - pretrain: {method: protonet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: relationnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: r2d2, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: shot-free, batch_size: 4, ways: 5, shots: 1, queries: 3, heads_first: 0.3}
  - pretrain: {method: metaoptnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: matchingnet, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: meta-baseline, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: feat, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 1, temperature: 16, contrastive_weight: 0.1}
  - pretrain: {method: hgnn, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 1}
  - pretrain: {method: anil, batch_size: 4, ways: 5, shots: 1, queries: 3, inner_lr: 0.1}
  - pretrain: {method: mtl, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 1}
  - pretrain: {method: adacnn, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.0003, backbone_lr_factor: 0.5}
  - pretrain: {method: mattml, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 0.15}
  - pretrain: {method: lrpabn, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: atl-net, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: dn4, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: deepemd, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: covamnet, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.0003, backbone_lr_factor: 1}
  - pretrain: {method: frn, batch_size: 4, ways: 5, shots: 1, queries: 3}
  - pretrain: {method: metairnet-fusion, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 0.15}
  - pretrain: {method: maml, batch_size: 4, ways: 5, shots: 1, queries: 3, lr: 0.001, backbone_lr_factor: 0.15, first_order: true, inner_lr: 0.08, inner_backbone_factor: 0.03, val_episodes: 50}
  - pretrain: {method: mfgn, batch_size: 80, heads_first: 0.3}
    augment:
  - pretrain: {method: vtl, batch_size: 80, heads_first: 0.3}
    augment:
