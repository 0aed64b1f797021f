# Pseudo-inputs sampled around learnt or fixed centres, on Omniglot (Negri et al., Appendix A)
name: sampled_inputs
trainable: [vae, maml_vae]
params:
  dataset: omniglot
  prior: pseudo_inputs
grid:
  pseudo_centres: [learnt, fixed]
  pseudo_std: [0, 0.1, 0.3, 1]
seeds: [10, 100, 1000]
