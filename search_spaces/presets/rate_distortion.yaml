# The ELBO, rate and distortion of four priors at seven betas (Negri et al., Figures 2 and 4)
name: vae_study
trainable: vae
grid:
  dataset: [omniglot, quickdraw]
  prior: [standard, mog, vamp, pseudo_inputs]
  beta: [0.01, 0.1, 0.5, 1, 2, 5, 10]
seeds: [10, 100, 1000]
