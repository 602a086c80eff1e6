description: ProtoNet with Conv4 on Omniglot with rotated classes, 20-way
prepare-data:
  split: omniglot
  rotations: true
pretrain:
  method: protonet
  ways: 60
  shots: 1
  queries: 5
  epochs: 12
  # A mirrored character is another character, and black padding is not white paper.
  flip: false
  jitter: 0
  crop: resized
  min_area: 0.8
eval-episodes:
  ways: 20
  shots: 1, 5
  queries: 5
  episodes: 10000
