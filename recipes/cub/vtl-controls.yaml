description: VTL's two controls, with its backbone, crop and budget
extends: cub/vtl-conv4
variants:
  - pretrain.beta: 0
  - pretrain.method: baseline++
    pretrain.pools: 4
    pretrain.head: dense
    pretrain.crop: padded
    pretrain.batch_size: 16
    pretrain.optimizer: adam
    pretrain.lr: 0.001
    pretrain.weight_decay: 0
    pretrain.milestones: 0.4, 0.8
    augment.method: vtl
