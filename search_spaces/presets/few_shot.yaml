# Few-shot accuracy of every model and prior on Omniglot (Negri et al., Tables 2 and 4)
name: vae_study
trainable: [vae, maml_vae]
params:
  dataset: omniglot
grid:
  network: [dense, conv]
  prior: [standard, mog, vamp, pseudo_inputs]
seeds: [10, 100, 1000]
directions: {test_acc_5w1s: max, test_acc_5w5s: max, test_acc_20w1s: max, test_acc_20w5s: max}
