"""Sparse and exact Gaussian process regression, and two baselines on the same splits.

`config` and `baselines` need no torch. `trainable` has `SparseGp` and `ExactGp`.
"""
