# Sparse GP, with and without ARD, against two baselines on four tables (Hardion and Haubert, Table 1)
name: gp_review
trainable: [linear_regression, gradient_boosting, sparse_gp]
grid:
  dataset: [abalone, electrical_grid, forest_fires, sarcos_test_file]
  inducing_points: [50, 100]
  ard: [false, true]
  trees: [100, 1000]
exclude:
  - {dataset: [abalone, sarcos_test_file], inducing_points: 100}
  - {dataset: [electrical_grid, forest_fires], inducing_points: 50}
seeds: 10
