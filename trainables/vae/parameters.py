"""The parameters that `vae` and `maml_vae` share, by default the paper's where it gives them."""

import functools
import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from sweeper_common.errors import suggestion
from trainables.datasets.images.prepared import LAYOUTS

_NAMES = {"network": ["dense", "conv"], "prior": ["standard", "mog", "vamp", "pseudo_inputs"]}
_NAMES |= {"likelihood": ["bernoulli", "logistic", "gaussian"]}
PARTS = ("encoder", "decoder", "prior")


class Parameters(BaseModel):
    """All that a model is built from. `config` adds what Sweeper reads, and checks the data."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    dataset: str = Field(
        "omniglot",
        description="omniglot, quickdraw, digits, torchvision:NAME, or your folder, .npy or .npz",
    )
    image_size: int = Field(28, ge=4, le=64, description="The longer side that your images get")
    ink: Literal["auto", "dark", "light"] = Field(
        "auto", description="The shade of what your images show; auto looks at each one's border"
    )
    min_class_size: int = Field(1, ge=1, description="Leave out your classes with fewer images")
    data_digest: str = Field(
        "", pattern="^([0-9a-f]{12})?$", description="Filled in from the contents of your images"
    )
    data_shape: str = Field(
        "",
        pattern=r"^([1-9]\d{0,4}|[1-9]\d?x[1-9]\d?)?$",
        description="Filled in for rectangles, as HEIGHTxWIDTH, and for vectors, as their length",
    )
    likelihood: str = Field(
        "bernoulli", description="bernoulli, logistic, gaussian, or your own as file.py:Class"
    )
    likelihood_options: dict[str, Any] = Field(
        default_factory=dict, description="Arguments of your own likelihood"
    )
    colour: bool = Field(False, description="Keep your images' colours; not with bernoulli")
    binarization: Literal["threshold", "bernoulli"] = Field(
        "threshold", description="Ink above 0.5, or sampled (anew each epoch for training images)"
    )
    network: str = Field("dense", description="dense, conv, or your own as file.py:Class")
    network_options: dict[str, Any] = Field(
        default_factory=dict, description="Arguments of your own network"
    )
    hidden_dim: int = Field(300, ge=1, le=4096, description="Width of the dense network")
    channels: int = Field(16, ge=1, le=256, description="Width of the convolutional network")
    latent_dim: int = Field(40, ge=1, le=1024, description="Dimensions of the latent space")
    prior: str = Field(
        "standard", description="standard, mog, vamp, pseudo_inputs, or your own as file.py:Class"
    )
    prior_options: dict[str, Any] = Field(
        default_factory=dict, description="Arguments of your own prior"
    )
    components: int = Field(100, ge=1, le=5000, description="Gaussians in a mixture prior")
    mixture_weights: Literal["equal", "learnt"] = Field(
        "equal", description="The weights of a mixture prior's components"
    )
    mog_init_std: float = Field(
        1.0, gt=0, description="Standard deviation of the mog prior's means before training"
    )
    pseudo_dim: int = Field(50, ge=1, le=1024, description="Dimensions of a pseudo-input")
    pseudo_layers: int = Field(3, ge=1, le=20, description="Depth of the pseudo-inputs' network")
    pseudo_width: int = Field(100, ge=1, le=4096, description="Width of its hidden layers")
    pseudo_std: float = Field(
        0.0, ge=0, description="Noise added to the pseudo-inputs at each training pass"
    )
    pseudo_centres: Literal["learnt", "fixed"] = Field(
        "learnt", description="Whether the pseudo-inputs are trained or stay as first drawn"
    )
    adapt: str = Field(
        "all", description="What adapts to a class: all, encoder, decoder, prior, or two with a +"
    )
    beta: float = Field(1.0, ge=0, description="Weight of the rate in the loss")
    optimizer: Literal["adam", "normalized_adam"] = Field(
        "adam", description="normalized_adam first scales each tensor's gradient to length 1"
    )
    lr: float = Field(5e-4, gt=0, description="Adam's learning rate")
    max_epochs: int = Field(1000, ge=1, description="Training ends here at the latest")
    warmup_epochs: int = Field(
        100, ge=0, description="Epochs over which beta rises linearly; at most max_epochs"
    )
    patience: int = Field(
        50, ge=1, description="Stop after this many epochs past warm-up without a better val_loss"
    )
    iwae_samples: int = Field(5000, ge=1, description="Importance samples per image for test_nll")
    val_iwae_samples: int = Field(
        500, ge=1, description="The same for val_nll; no more than iwae_samples are used"
    )
    both_nlls: bool = Field(
        True, description="Report the NLL with and without adaptation, which takes twice the time"
    )
    few_shot_tasks: int = Field(
        1000, ge=1, le=100_000, description="Classification tasks behind each few-shot accuracy"
    )
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Type of the network's products; weights and losses stay float32"
    )

    @field_validator("network", "prior", "likelihood")
    @classmethod
    def _built_in_or_custom(cls, value: str, info: ValidationInfo) -> str:
        names = _NAMES[str(info.field_name)]
        if value in names or ":" in value:
            return value
        raise ValueError(f"neither file.py:Class nor a built-in one{suggestion(value, names)}")

    @field_validator("adapt")
    @classmethod
    def _one_name_for_each_choice(cls, value: str) -> str:
        named = set(PARTS) if value == "all" else {part.strip() for part in value.split("+")}
        if unknown := sorted(named - set(PARTS)):
            raise ValueError(f"not all, or parts joined by +{suggestion(unknown[0], PARTS)}")
        return "all" if len(named) == len(PARTS) else "+".join(p for p in PARTS if p in named)

    @model_validator(mode="after")
    def _training_reaches_beta(self) -> Self:
        """A row names its beta, so a run that is shortened gets a shorter warm-up."""
        if self.warmup_epochs > self.max_epochs:
            self.warmup_epochs = self.max_epochs
        return self

    @property
    def lengths(self) -> tuple[int, ...]:
        """An image's height and width, or a vector's length alone."""
        if layout := LAYOUTS.get(self.dataset):
            return layout.side, layout.side
        given = self.data_shape.split("x")
        return tuple(map(int, given)) if self.data_shape else (self.image_size, self.image_size)

    @property
    def has_vectors(self) -> bool:
        """Whether the data are plain vectors. The code calls those images too."""
        return len(self.lengths) == 1

    @property
    def is_discrete(self) -> bool:
        """Whether the likelihood is known to be a probability, and no density."""
        return self.likelihood in ("bernoulli", "logistic")

    @property
    def is_drawing(self) -> bool:
        """Whether pixels are amounts of ink, rather than the values of a user's own images."""
        return self.likelihood == "bernoulli" or self.dataset in LAYOUTS

    @property
    def colours(self) -> int:
        """The channels of an image."""
        return 3 if self.colour and not self.is_drawing else 1

    @property
    def image_shape(self) -> tuple[int, ...]:
        """An image's channels, height and width, or a vector's length alone."""
        return self.lengths if self.has_vectors else (self.colours, *self.lengths)

    @property
    def pixels(self) -> int:
        """The length of a flat image."""
        return math.prod(self.image_shape)

    @property
    def observation(self) -> str:
        """How bytes become what the likelihood scores: "threshold", "bernoulli" or "levels"."""
        return self.binarization if self.likelihood == "bernoulli" else "levels"

    @property
    def has_custom_code(self) -> bool:
        """Whether the network, the prior or the likelihood is the user's own."""
        return ":" in self.network + self.prior + self.likelihood

    def described(self) -> str:
        """Return the model's pieces, for a message about custom code."""
        likelihood = f" and likelihood {self.likelihood}" if ":" in self.likelihood else ""
        return f"network {self.network} with prior {self.prior}{likelihood}"

    def beta_in(self, epoch: int) -> float:
        """Return the weight of the rate in this training epoch, counted from 1."""
        return self.beta * min(1, epoch / max(1, self.warmup_epochs))

    def inapplicable(self) -> frozenset[str]:
        """Return the names of the fields that have no effect on this configuration."""
        choices = self.network, self.prior, self.likelihood, self.pseudo_layers > 1
        return _inapplicable(self.dataset not in LAYOUTS, self.data_shape, *choices)


@functools.cache
def _inapplicable(
    own_data: bool, data_shape: str, network: str, prior: str, likelihood: str, is_deep: bool
) -> frozenset[str]:
    own_images = own_data and not data_shape.isdigit()
    applies = {
        "min_class_size data_digest": own_data,
        "data_shape": own_data and bool(data_shape),
        "image_size": own_images,
        "ink": own_images and likelihood == "bernoulli",
        "colour": own_images and likelihood != "bernoulli",
        "likelihood_options": ":" in likelihood,
        "binarization": likelihood == "bernoulli",
        "network_options": ":" in network,
        "hidden_dim": network == "dense",
        "channels": network == "conv",
        "prior_options": ":" in prior,
        "components mixture_weights": prior in ("mog", "vamp", "pseudo_inputs"),
        "mog_init_std": prior == "mog",
        "pseudo_dim pseudo_std pseudo_centres pseudo_layers": prior == "pseudo_inputs",
        "pseudo_width": prior == "pseudo_inputs" and is_deep,
    }
    return frozenset(" ".join(names for names, holds in applies.items() if not holds).split())
