"""The `Config` classes of `vae` and `maml_vae`: what Sweeper reads, and checks of the data."""

import importlib
import logging
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from sweeper_common.errors import InputError, suggestion
from trainables.datasets import files
from trainables.datasets.images import from_torchvision, omniglot, prepared, quickdraw, user_images
from trainables.datasets.images.prepared import LAYOUTS, UNLABELLED, ClassesBySize, ImageRules
from trainables.vae import metrics
from trainables.vae.parameters import Parameters

_CUSTOM_CODE = {"network", "network_options", "prior", "prior_options", "latent_dim"}
_CUSTOM_CODE |= {"dataset", "image_size", "likelihood", "likelihood_options", "colour", "adapt"}
_CHANGE_NO_SHAPE = ["lr", "beta", "warmup_epochs", "patience", "max_epochs"]
_CHANGE_NO_SHAPE += ["mog_init_std", "pseudo_std"]
_OF_EVALUATION = ["iwae_samples", "val_iwae_samples", "both_nlls", "few_shot_tasks"]
MAX_CPU_STACK, MAX_GPU_STACK = 16, 256
# On a CPU a stack saves only the cost of calling operators, which larger layers no longer notice.
MAX_WEIGHTS_THAT_GAIN = 100_000
# The paper's inner step overshoots on a convolution, whose gradient is a sum over the image's
# positions, on any untrained encoder if the rate has its full weight from the start, and on a
# density, whose curvature grows as its scale shrinks.
SMALL_INNER_LR = 0.002
_SMALL_CLASSES = (
    "Lower those two, or leave small classes out with min_class_size. Where classes are few and "
    "each is divided, one needs five times a task's images"
)


class SharedConfig(Parameters):
    """What both training schemes have in common."""

    directions: ClassVar[dict[str, str]] = metrics.DIRECTIONS
    headline: ClassVar[list[str]] = ["test_nll", "test_neg_elbo", "test_acc_5w1s", "test_acc_5w5s"]
    labels: ClassVar[dict[str, str]] = metrics.LABELS
    incomparable: ClassVar[dict[str, list[str]]] = metrics.INCOMPARABLE
    tradeoffs: ClassVar[list[dict[str, str]]] = [
        {"title": "Rate and distortion", "x": "test_distortion", "y": "test_rate", "along": "beta"}
    ]
    resources: ClassVar[dict[str, float]] = {"cpu": 1, "gpu": 0.25}
    code_parameters: ClassVar[list[str]] = ["network", "prior", "likelihood"]
    stack_over: ClassVar[list[str]] = _CHANGE_NO_SHAPE
    length: ClassVar[str] = "max_epochs"
    evaluation_only: ClassVar[list[str]] = _OF_EVALUATION

    @model_validator(mode="after")
    def _fits_the_data(self) -> Self:
        """A stored configuration has its digest, and so is valid even where its images are not."""
        if self.dataset in LAYOUTS:
            self.check_sizes(LAYOUTS[self.dataset].classes_by_size)
        elif not self.data_digest:
            path = Path(self.dataset).expanduser().absolute()
            if not (self.dataset.startswith(from_torchvision.PREFIX) or path.exists()):
                hint = suggestion(self.dataset, LAYOUTS)
                raise ValueError(f"dataset {self.dataset} is neither built in nor at {path}{hint}")
            with files.errors_about(self.dataset):
                self.data_digest, classes, _, self.data_shape = self._user_images().describe()
            self.check_sizes(classes)
        if self.has_vectors and self.network == "conv":
            raise ValueError(f"network conv needs images, and {self.dataset} holds vectors")
        if self.adapt == "prior" and self.prior == "standard":
            raise ValueError("adapt is prior, but the standard prior has nothing to adapt")
        return self

    def check_sizes(self, classes: ClassesBySize) -> None:
        """Raise `InputError` if these classes are too small for the training scheme."""

    def warm_up(self) -> int:
        """Return the epochs in which beta still rises, so that the validation loss misleads."""
        return self.warmup_epochs

    def stack_limit(self, device: str) -> int:
        """Return the largest stack that still gains on "cpu" or "cuda"."""
        if device != "cpu":
            return MAX_GPU_STACK
        weights = self.hidden_dim * (3 * self.pixels + 4 * self.hidden_dim + 4 * self.latent_dim)
        return MAX_CPU_STACK if self.network == "dense" and weights <= MAX_WEIGHTS_THAT_GAIN else 1

    @classmethod
    def prepare(cls, configs: list[dict[str, Any]]) -> list[Path]:
        """Prepare these configurations' datasets, try their custom code, and return the data files.

        Raises `InputError` if a dataset, network or prior cannot be used.
        """
        by_data, by_code, unsettled = {}, {}, set()
        for config in map(cls.model_validate, configs):
            by_data[config._user_images(), config.data_digest, config.data_shape] = config
            if config.warmup_epochs == config.max_epochs > 1:
                unsettled.add(config.max_epochs)
            if config.has_custom_code:
                by_code[config.model_dump_json(include=_CUSTOM_CODE)] = config
        if unsettled:
            logging.getLogger(__name__).warning(
                f"With max_epochs={min(unsettled)} the warm-up lasts the whole run, so only the "
                "last epoch trains at the full beta. A lower warmup_epochs leaves more"
            )
        for config in by_code.values():
            from trainables.vae.checks import try_out  # Only custom code needs torch here.

            try_out(config, config.prepared_file)
        return list(filter(None, (config.prepared_file() for config in by_data.values())))

    @classmethod
    def preload(cls, config: dict[str, Any]) -> None:
        """Load the images and the modules that a run's first step needs, for forks to share.

        Starts no thread and no CUDA context. Raises `InputError` if the data cannot be used.
        """
        prepared.read(cls.model_validate(config).prepared_file())
        # torch imports this, and with it SymPy, at its first gradient of several outputs.
        importlib.import_module("torch.fx.experimental.symbolic_shapes")

    def prepared_file(self) -> Path | None:
        """Return what `prepared.read` takes. Raises `InputError` if the data cannot be used."""
        if self.dataset in LAYOUTS:
            source = {"omniglot": omniglot, "quickdraw": quickdraw}.get(self.dataset)
            return source.prepare() if source else None  # The digits need no file.
        with files.errors_about(self.dataset):
            file = self._user_images().prepare(self.data_digest)
        if (found := user_images.describe(file)).shape != self.data_shape:
            raise InputError(
                f"with this data_digest, {self.dataset} has data_shape {found.shape!r}"
            )
        self.check_sizes(found.classes)
        return file

    def _user_images(self) -> user_images.UserImages:
        ink = self.ink if self.is_drawing else "colour" if self.colour else "grey"
        rules = ImageRules(self.image_size, ink, self.min_class_size, not self.is_discrete)
        return user_images.UserImages(self.dataset, rules)


class VaeConfig(SharedConfig):
    """A variational autoencoder trained on shuffled images."""

    stack_over: ClassVar[list[str]] = [*_CHANGE_NO_SHAPE, "adapt_lr"]
    evaluation_only: ClassVar[list[str]] = [
        *_OF_EVALUATION,
        "adapt",
        "adapt_lr",
        "adapt_steps",
        "adapt_images",
    ]

    batch_size: int = Field(100, ge=1, description="Images in each gradient step")
    adapt_lr: float | None = Field(
        None, gt=0, description="SGD step behind nll_adapted; by default the best on validation"
    )
    adapt_steps: int = Field(1, ge=1, le=20, description="SGD steps behind nll_adapted")
    adapt_images: int = Field(5, ge=1, le=19, description="Support images behind nll_adapted")

    def inapplicable(self) -> frozenset[str]:
        idle = () if self.both_nlls else ("adapt", "adapt_lr", "adapt_steps", "adapt_images")
        return super().inapplicable().union(idle)

    def adapted(self, smallest_class: int = 20) -> "MamlVaeConfig":
        """Return the MAML settings by which this model is adapted. A task has up to 20 images."""
        sizes = self.adapt_images, min(20, smallest_class) - self.adapt_images
        return MamlVaeConfig.model_construct(
            **dict(self), inner_steps=self.adapt_steps, support_size=sizes[0], query_size=sizes[1]
        )

    def check_sizes(self, classes: ClassesBySize) -> None:
        """Raise `InputError` if there are fewer training images than a batch takes."""
        available = sum(size * len(names) for size, names in classes["train"].items())
        if self.batch_size > available:
            has = f"{self.dataset} has {available} training images"
            raise InputError(f"batch_size is {self.batch_size}, but {has}")


class MamlVaeConfig(SharedConfig):
    """A variational autoencoder meta-trained to adapt to a class by a gradient step."""

    stack_over: ClassVar[list[str]] = [*_CHANGE_NO_SHAPE, "inner_lr"]

    inner_lr: float = Field(
        0.05,
        ge=0,
        description=f"SGD step to a task; {SMALL_INNER_LR} with conv, a density or no warm-up",
    )
    inner_steps: int = Field(1, ge=1, le=20, description="SGD steps that adapt to a task")
    first_order: bool = Field(False, description="Do not differentiate through those steps")
    tasks_per_step: int = Field(10, ge=1, description="Tasks in each outer gradient step")
    train_ways: int = Field(1, ge=1, description="Classes in a training task; others have one")
    support_size: int = Field(5, ge=1, description="Images of a class that the model adapts to")
    query_size: int = Field(15, ge=1, description="Images of a class that it is then scored on")

    @model_validator(mode="after")
    def _step_does_not_overshoot(self) -> Self:
        overshoots = self.network == "conv" or not self.warmup_epochs or not self.is_discrete
        if overshoots and "inner_lr" not in self.model_fields_set:
            self.inner_lr = SMALL_INNER_LR
        return self

    def unadapted(self) -> VaeConfig:
        """Return the settings by which this model is scored as a plain VAE."""
        return VaeConfig.model_construct(**dict(self))

    def check_sizes(self, classes: ClassesBySize) -> None:
        """Raise `InputError` if a class cannot fill a task, or the tasks cannot fill a step."""
        task = self.support_size + self.query_size
        for split, by_size in classes.items():
            if [list(names) for names in by_size.values()] == [[UNLABELLED]]:
                raise InputError(f"maml_vae needs classes, and {self.dataset} has none for {split}")
            if task > (fewest := min(by_size)):
                name = by_size[fewest][0]
                which = f"the class {name!r}" if name else "a class"
                raise InputError(
                    f"support_size + query_size is {task}, but {which} of {self.dataset} has as "
                    f"few as {fewest} drawings in the {split} split"
                    + (name and f". {_SMALL_CLASSES}")
                )
        by_size = classes["train"]
        rounds = [
            sum(len(names) for size, names in by_size.items() if size // task > done)
            for done in range(max(by_size) // task)
        ]
        if self.train_ways > rounds[0]:
            has = f"{self.dataset} has {rounds[0]} training classes"
            raise InputError(f"train_ways is {self.train_ways}, but {has}")
        available = sum(count // self.train_ways for count in rounds)
        if self.tasks_per_step > available:
            has = f"{self.dataset} has {available} training tasks"
            raise InputError(f"tasks_per_step is {self.tasks_per_step}, but {has}")
