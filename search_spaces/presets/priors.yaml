# Four priors, trained plainly and by MAML, dense on Omniglot: the core of Negri et al.'s study
name: vae_study  # as in the study's other presets, so that they share a folder and their runs
trainable: [vae, maml_vae]
params:
  dataset: omniglot
grid:
  prior: [standard, mog, vamp, pseudo_inputs]
seeds: [10, 100, 1000]
