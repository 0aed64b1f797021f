"""Fitted Gaussian processes, in the data's own units."""

from typing import Any

import numpy as np
import torch

from trainables.datasets.tabular.table import Rows
from trainables.gp import exact, sparse
from trainables.gp.config import GpConfig
from trainables.gp.prior import Prior
from trainables.gp.regressor import Prediction, Regressor, Scaling

_ROWS_AT_ONCE = 2000


class GpModel(Regressor):
    """A fitted Gaussian process, with its hyperparameters."""

    posterior: exact.Posterior | sparse.Posterior

    def __init__(self, config: GpConfig, scaling: Scaling, fit: dict[str, Any]) -> None:
        super().__init__(config, scaling, fit)
        self.device = fit["prior"]["log_noise"].device
        self.prior = Prior(config.kernel, config.ard, len(scaling.columns)).to(self.device)
        self.prior.requires_grad_(False).load_state_dict(fit["prior"])

    @property
    def lengthscales(self) -> np.ndarray:
        """The lengthscale of each column; infinity for one that was constant in training."""
        std = self.scaling.input_std
        return self.prior.kernel.lengthscale[0].cpu().numpy() * np.where(std > 0, std, np.inf)

    @property
    def signal_variance(self) -> float:
        """The prior variance of the function, in the target's units squared."""
        return float(self.prior.signal) * self.scaling.target_std**2

    @property
    def noise_variance(self) -> float:
        """The variance of the observation noise, in the target's units squared."""
        return float(self.prior.noise) * self.scaling.target_std**2

    def _predict_standardized(self, inputs: np.ndarray) -> Prediction:
        blocks = torch.tensor(inputs, device=self.device).split(_ROWS_AT_ONCE)
        moments = [torch.stack(self.posterior.predict(self.prior, block)) for block in blocks]
        return Prediction(*torch.cat(moments, dim=1).cpu().numpy())


class SparseModel(GpModel):
    """A fitted sparse Gaussian process."""

    def __init__(self, config: GpConfig, scaling: Scaling, fit: dict[str, Any]) -> None:
        super().__init__(config, scaling, fit)
        self.posterior = sparse.Posterior(**fit["posterior"])

    @property
    def inducing_inputs(self) -> np.ndarray:
        """The inducing inputs, (points, columns)."""
        inducing = self.fit["posterior"]["inducing"].cpu().numpy()
        return self.scaling.input_mean + self.scaling.input_std * inducing


class ExactModel(GpModel):
    """A fitted exact GP. It is stored as its training rows, which are smaller than their factor."""

    def __init__(self, config: GpConfig, scaling: Scaling, fit: dict[str, Any]) -> None:
        super().__init__(config, scaling, fit)
        self.posterior = exact.Posterior.of(self.prior, fit["inputs"], fit["targets"])

    @property
    def training_rows(self) -> Rows:
        """The rows that the model is conditioned on."""
        scaling = self.scaling
        inputs, targets = (self.fit[name].cpu().numpy() for name in Rows._fields)
        inputs = scaling.input_mean + scaling.input_std * inputs
        return Rows(inputs, scaling.target_mean + scaling.target_std * targets)
