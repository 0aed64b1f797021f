import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_limits

from trainables import context
from trainables.datasets import files
from trainables.gp.prior import Prior
from trainables.protocol import Training


@pytest.fixture(autouse=True)
def _one_cpu_thread(monkeypatch):
    monkeypatch.setenv(context.DEVICE_VARIABLE, "cpu")
    with threadpool_limits(1):
        yield


@pytest.fixture
def data():
    """80 noisy observations of a smooth function of three inputs."""
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(80, 4, generator=generator, dtype=torch.float64)
    inputs = draws[:, :3].contiguous()
    return inputs, (2 * inputs[:, 0]).sin() + inputs[:, 1] / 2 + 0.2 * draws[:, 3]


@pytest.fixture(
    params=[("rbf", False), ("rbf", True), *((f"matern{n}2", n != 3) for n in (1, 3, 5))]
)
def prior(request):
    """Each kernel, away from its initial hyperparameters."""
    prior = Prior(*request.param, columns=3)
    with torch.no_grad():
        lengthscales = prior.kernel.raw_lengthscale
        lengthscales.copy_(torch.tensor([0.1, 0.7, 0.4])[: lengthscales.numel()])
        prior.log_signal.fill_(0.5)
        prior.log_noise.fill_(-2.5)
    return prior


@pytest.fixture
def saved(tmp_path):
    """Saves inputs and targets as a user's file, and gives the parameters that name it."""

    def save(inputs, targets):
        frame = pd.DataFrame(inputs.tolist()).add_prefix("x").assign(y=targets.tolist())
        frame.to_parquet(tmp_path / "data.parquet")
        return {"dataset": str(tmp_path / "data.parquet"), "target": "y"}

    return save


@pytest.fixture
def train():
    """Runs a trainable to its end, and gives its metrics, its model and its history."""

    def run(kind, config, seed=0):
        training = Training(kind, config, seed)
        while training.step() is not None:
            pass
        weights = training.weights()
        return training.finish(), weights and kind.from_weights(config, weights), training.history

    return run


@pytest.fixture
def real_data():
    if not Path(os.environ.get(files.DATA_VARIABLE, "/nonexistent"), "regression").is_dir():
        pytest.skip(f"needs the regression datasets under {files.DATA_VARIABLE}")
