# Which part of a MAML-VAE has to adapt? An ablation with the pseudo-inputs prior on Omniglot
name: adaptation
trainable: maml_vae
params:
  dataset: omniglot
  prior: pseudo_inputs
variants:
  full: {}
  only_prior: {params: {adapt: prior}}
  only_encoder: {params: {adapt: encoder}}
  only_decoder: {params: {adapt: decoder}}
seeds: [10, 100, 1000]
labels: {only_prior: Prior only, only_encoder: Encoder only, only_decoder: Decoder only}
