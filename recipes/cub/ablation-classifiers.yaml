description: KNN, SVM and logistic regression (VTL's table 3)
extends: cub/vtl-conv4
eval-episodes:
  generated_weight: equal
  classifier: knn, svm, logreg
variants:
  - augment.method: vtl
  - augment.method: delta-encoder
