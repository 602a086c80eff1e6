description: The whole pipeline in about a minute, on generated glyphs
prepare-data:
  source: demo
pretrain:
  method: mfgn
  epochs: 8
  validations: 4
  flip: false  # a mirrored glyph may be another glyph
augment:
  method: rectifier
eval-episodes:
  shots: 1, 5
  classifier: prototype, svm
  transform: auto  # so that the generator gets no credit for what a transform can do
  per_image: 0, 5
