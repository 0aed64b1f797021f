"""Variational autoencoders with learnt priors, trained plainly or by MAML.

`config` needs no torch, so that sweeps are planned without it. `trainable` has `Vae` and `MamlVae`.
"""
