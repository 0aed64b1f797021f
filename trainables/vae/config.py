"""The parameters of `vae` and `maml_vae`. The defaults are those of the paper's experiments."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from trainables.datasets import images

FEW_SHOT_SETTINGS = ((5, 1), (5, 5), (20, 1), (20, 5))  # (ways, shots)

_LOSSES = ("loss", "neg_elbo", "distortion", "nll")
_DIRECTIONS: dict[str, Literal["min", "max"]] = {"train_loss": "min"}
for _split in ("val", "test"):
    _DIRECTIONS |= {f"{_split}_{loss}": "min" for loss in _LOSSES}
    _DIRECTIONS |= {f"{_split}_acc_{ways}w{shots}s": "max" for ways, shots in FEW_SHOT_SETTINGS}


class SharedConfig(BaseModel):
    """What both training schemes have in common."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    directions: ClassVar[dict[str, Literal["min", "max"]]] = _DIRECTIONS
    headline: ClassVar[list[str]] = ["test_nll", "test_neg_elbo", "test_acc_5w1s", "test_acc_5w5s"]
    resources: ClassVar[dict[str, float]] = {"cpu": 1, "gpu": 0.25}

    dataset: Literal["omniglot", "digits"] = Field(
        "omniglot", description="Omniglot is downloaded once; digits come with scikit-learn"
    )
    binarization: Literal["threshold", "bernoulli"] = Field(
        "threshold", description="Ink above 0.5, or sampled (anew each epoch for training images)"
    )
    network: Literal["dense"] = Field("dense", description="Encoder and decoder architecture")
    hidden_dim: int = Field(300, ge=1, le=4096, description="Width of the gated layers")
    latent_dim: int = Field(40, ge=1, le=1024, description="Dimensions of the latent space")
    prior: Literal["standard", "mog", "vamp", "pseudo_inputs"] = Field(
        "standard", description="N(0, I), or one of three learnt mixtures of Gaussians"
    )
    components: int = Field(100, ge=1, le=5000, description="Gaussians in a mixture prior")
    pseudo_dim: int = Field(50, ge=1, le=1024, description="Dimensions of a pseudo-input")
    pseudo_std: float = Field(
        0.0, ge=0, description="Noise added to the pseudo-inputs at each training pass"
    )
    pseudo_centres: Literal["learnt", "fixed"] = Field(
        "learnt", description="Whether the pseudo-inputs are trained or stay as first drawn"
    )
    beta: float = Field(1.0, ge=0, description="Weight of the rate in the loss")
    lr: float = Field(5e-4, gt=0, description="Adam's learning rate")
    max_epochs: int = Field(1000, ge=1, description="Training ends here at the latest")
    warmup_epochs: int = Field(100, ge=0, description="Epochs over which beta rises linearly")
    patience: int = Field(
        50, ge=1, description="Stop after this many epochs past warm-up without a better val_loss"
    )
    iwae_samples: int = Field(5000, ge=1, description="Importance samples per image for test_nll")
    val_iwae_samples: int = Field(
        500, ge=1, description="The same for val_nll; no more than iwae_samples are used"
    )
    few_shot_tasks: int = Field(
        1000, ge=1, le=100_000, description="Classification tasks behind each few-shot accuracy"
    )
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Type of the network's products; weights and losses stay float32"
    )

    def inapplicable(self) -> set[str]:
        """The fields that have no effect on this configuration."""
        names = set()
        if self.prior == "standard":
            names.add("components")
        if self.prior != "pseudo_inputs":
            names |= {"pseudo_dim", "pseudo_std", "pseudo_centres"}
        return names

    def warm_up(self) -> int:
        """While beta rises, the validation loss misleads."""
        return self.warmup_epochs

    @classmethod
    def prepare(cls, configs: list[dict[str, Any]]) -> list[Path]:
        """Make ready the datasets that these configurations need, and return their files."""
        default = cls.model_fields["dataset"].default
        names = {config.get("dataset", default) for config in configs}
        return [file for name in sorted(names) for file in images.prepare(name)]


class VaeConfig(SharedConfig):
    """A variational autoencoder trained on shuffled images."""

    batch_size: int = Field(100, ge=1, description="Images in each gradient step")

    @model_validator(mode="after")
    def _batch_fits_the_data(self) -> Self:
        layout = images.LAYOUTS[self.dataset]
        available = layout.classes["train"] * layout.drawings["train"]
        if self.batch_size > available:
            raise ValueError(
                f"batch_size is {self.batch_size}, but {self.dataset} has {available} "
                "training images"
            )
        return self


class MamlVaeConfig(SharedConfig):
    """A variational autoencoder meta-trained to adapt to a class in one gradient step."""

    inner_lr: float = Field(0.05, ge=0, description="Size of the SGD step that adapts to a task")
    tasks_per_step: int = Field(10, ge=1, description="Tasks in each outer gradient step")
    support_size: int = Field(5, ge=1, description="Images of a task that the model adapts to")
    query_size: int = Field(15, ge=1, description="Images of a task that it is then scored on")

    @model_validator(mode="after")
    def _tasks_fit_the_data(self) -> Self:
        layout = images.LAYOUTS[self.dataset]
        size, drawings = self.support_size + self.query_size, min(layout.drawings.values())
        if size > drawings:
            raise ValueError(
                f"support_size + query_size is {size}, but a class of {self.dataset} has as few "
                f"as {drawings} drawings"
            )
        available = layout.classes["train"] * (layout.drawings["train"] // size)
        if self.tasks_per_step > available:
            raise ValueError(
                f"tasks_per_step is {self.tasks_per_step}, but {self.dataset} has {available} "
                "training tasks"
            )
        return self
