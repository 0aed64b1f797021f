# Three sparse approximations against the number of inducing points, beside the exact GP, on SARCOS
name: gp_inducing
trainable: [sparse_gp, exact_gp]
params:
  dataset: sarcos_test_file
  train_rows: 1500
grid:
  approximation: [vfe, pp, spgp]
  inducing_points: [8, 16, 32, 64, 128]
seeds: 5
