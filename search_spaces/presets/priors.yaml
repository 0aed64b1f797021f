# Likelihood and few-shot accuracy of four priors on Omniglot (Negri et al., Tables 1 and 2, dense)
name: priors
trainable: [vae, maml_vae]
params:
  dataset: omniglot
grid:
  prior: [standard, mog, vamp, pseudo_inputs]
seeds: [10, 100, 1000]
