# Test likelihood of every model and prior on Omniglot and Quickdraw (Negri et al., Table 1)
name: vae_study
trainable: [vae, maml_vae]
grid:
  dataset: [omniglot, quickdraw]
  network: [dense, conv]
  prior: [standard, mog, vamp, pseudo_inputs]
seeds: [10, 100, 1000]
