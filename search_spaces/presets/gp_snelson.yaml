# Three sparse approximations and the exact GP on all 200 and on 20 of Snelson's points, in 1-D
name: gp_snelson
trainable: [sparse_gp, exact_gp]
params:
  dataset: snelson
  inducing_points: 15
  val_fraction: 0
grid:
  test_fraction: [0, 0.9]  # leaves 200 and 20 points to train on
  approximation: [vfe, pp, spgp]
seeds: 10
