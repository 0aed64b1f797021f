# What the paper leaves open about MAML-VAE on Omniglot: normalised gradients, and tasks in a step
name: maml_optimizer
trainable: maml_vae
params:
  dataset: omniglot
  max_epochs: 120  # Every arm sees each image equally often.
  iwae_samples: 100
  both_nlls: false
grid:
  optimizer: [normalized_adam, adam]
  tasks_per_step: [5, 10]
seeds: [10, 100, 1000]
