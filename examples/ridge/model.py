"""The simplest trainable: a function. It imports nothing from Sweeper."""

from typing import Any

from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import train_test_split


def train(config: dict[str, Any], seed: int) -> dict[str, float]:
    x, y = load_diabetes(return_X_y=True)
    # The seed draws the split, so every configuration is scored on the same ones.
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, random_state=seed)
    x, x_val, y, y_val = train_test_split(x, y, test_size=0.25, random_state=seed)
    model = {"ridge": Ridge, "lasso": Lasso}[config["penalty"]](alpha=config["alpha"]).fit(x, y)
    return {"val_r2": model.score(x_val, y_val), "test_r2": model.score(x_test, y_test)}
