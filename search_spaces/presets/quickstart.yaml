# Do learnt priors give a VAE a better likelihood on 8 x 8 digits? Three minutes, no download
name: quickstart
trainable: [vae, maml_vae]
params:
  dataset: digits
  hidden_dim: 64
  latent_dim: 16
  components: 20
  mog_init_std: 0.3
  lr: 5e-3
  inner_lr: 0.01
  max_epochs: 60
  warmup_epochs: 10
  iwae_samples: 200
  both_nlls: false
  few_shot_tasks: 200
grid:
  prior: [standard, mog, vamp, pseudo_inputs]
seeds: 9  # the fewest with which ranks can settle six comparisons
stack: 9  # A configuration's seeds train as one model, which is quicker.
decide:
  metric: test_nll
  by: prior
  baseline: standard
  within: [trainable]
  max_seeds: 9
