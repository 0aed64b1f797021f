name: ridge
trainable: model.py:train
grid:
  penalty: [ridge, lasso]
  alpha: [0.01, 0.1, 1]
seeds: 10
directions: {val_r2: max, test_r2: max}
