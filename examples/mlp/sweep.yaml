name: mlp
trainable: model.py:Classifier
grid:
  optimizer: [sgd, adam]
  lr: [1e-2, 1e-1]
  momentum: [0, 0.9]   # applies to sgd only, so adam's runs are not doubled
seeds: 5
directions: {val_acc: max, test_acc: max}
