# Tune MAML-VAE for few-shot accuracy, with two priors, as small models on digits
name: tune_maml
trainable: maml_vae
params:
  dataset: digits
  hidden_dim: 64
  latent_dim: 8
  components: 20
  max_epochs: 60
  warmup_epochs: 10
  patience: 15
  iwae_samples: 100
  few_shot_tasks: 500
grid:
  prior: [standard, pseudo_inputs]
seeds: 3
search:
  space:
    inner_lr: {log_uniform: [1e-3, 1e-1]}
    tasks_per_step: {choice: [5, 10, 25]}
    lr: {log_uniform: [3e-4, 1e-2]}
    beta: {log_uniform: [0.1, 2]}
  maximize: val_acc_5w1s
  budget: 40
  confirm_seeds: [10, 11, 12, 13, 14]
