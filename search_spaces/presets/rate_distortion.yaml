# Rate against distortion for four priors and seven betas on Omniglot (Negri et al., Figure 2)
name: rate_distortion
trainable: vae
params:
  dataset: omniglot
grid:
  prior: [standard, mog, vamp, pseudo_inputs]
  beta: [0.01, 0.1, 0.5, 1, 2, 5, 10]
seeds: [10, 100, 1000]
