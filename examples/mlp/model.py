"""A PyTorch trainable as a class, which gives learning curves and resumes in mid-run."""

from typing import Any, Literal

import torch
from pydantic import BaseModel, Field
from sklearn.datasets import load_digits
from torch import nn


class Classifier:
    class Config(BaseModel):
        """Optional. With it, a misspelt or impossible parameter is caught before anything runs."""

        optimizer: Literal["sgd", "adam"] = "adam"
        lr: float = Field(0.01, gt=0)
        momentum: float = 0.9
        width: int = 64
        epochs: int = 10

        def inapplicable(self) -> set[str]:
            return set() if self.optimizer == "sgd" else {"momentum"}

    def __init__(self, config: dict[str, Any], seed: int) -> None:
        # Sweeper seeds torch's global generator with `seed`, and saves it with each checkpoint.
        device = "cuda" if torch.cuda.is_available() else "cpu"
        x, y = load_digits(return_X_y=True)
        self.x = torch.tensor(x / 16, dtype=torch.float32, device=device)
        self.y = torch.tensor(y, device=device)
        self.train, self.val, self.test = torch.randperm(len(y)).split([1097, 350, 350])
        self.model = self.build(config).to(device)
        kind = torch.optim.SGD if config["optimizer"] == "sgd" else torch.optim.Adam
        options = {name: config[name] for name in ("lr", "momentum") if name in config}
        self.optimizer = kind(self.model.parameters(), **options)
        self.epochs_left = config["epochs"]

    @staticmethod
    def build(config: dict[str, Any]) -> nn.Module:
        width = config["width"]
        return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

    def step(self) -> dict[str, Any] | None:
        if not self.epochs_left:
            return None
        self.epochs_left -= 1
        for batch in self.train[torch.randperm(len(self.train))].split(64):
            loss = nn.functional.cross_entropy(self.model(self.x[batch]), self.y[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return {"last_batch_loss": loss, "val_acc": self.accuracy(self.val)}

    def evaluate(self) -> dict[str, Any]:
        return {"test_acc": self.accuracy(self.test)}

    def accuracy(self, rows: torch.Tensor) -> torch.Tensor:
        return (self.model(self.x[rows]).argmax(1) == self.y[rows]).float().mean()

    def state_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict()
        return {"model": self.weights(), "optimizer": optimizer, "epochs_left": self.epochs_left}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epochs_left = state["epochs_left"]

    def weights(self) -> dict[str, Any]:
        """Optional: what a finished run keeps."""
        return self.model.state_dict()

    @classmethod
    def from_weights(cls, config: dict[str, Any], weights: dict[str, Any]) -> nn.Module:
        """Optional: what `sweeper.load_model` gives."""
        model = cls.build(config)
        model.load_state_dict(weights)
        return model
