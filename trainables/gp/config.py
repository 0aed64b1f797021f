"""The parameters of the four regression trainables."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from sweeper_common.errors import InputError, suggestion
from trainables.datasets import files
from trainables.datasets.tabular import regression, table
from trainables.datasets.tabular.user_table import SUFFIXES, UserTable

MAX_EXACT_ROWS = 5000
MAX_SPARSE_ENTRIES = 100_000_000  # training rows × inducing points

_ERRORS = {f"{part}_{name}": "min" for part in ("val", "test") for name in ("smse", "snlp")}
# The objective is a sum over the training rows, and each approximation has its own.
_OBJECTIVE_DEPENDS_ON = ["approximation", "dataset", "train_rows", "test_fraction", "val_fraction"]
_LABELS = {"sparse_gp": "Sparse GP", "exact_gp": "Exact GP", "linear_regression": "Linear"}
_LABELS |= {"gradient_boosting": "Boosting", "vfe": "VFE", "pp": "PP", "spgp": "SPGP", "ard": "ARD"}
_LABELS |= {"inducing_points": "Inducing points", "rbf": "RBF", "sarcos": "SARCOS"}
_LABELS |= {n: n.replace("_", " ").capitalize() for n in regression.DATASETS if "sarcos" not in n}
_LABELS |= {name: f"{name.split('_')[0].title()} {name[-4:].upper()}" for name in _ERRORS}


class DataConfig(BaseModel):
    """The table and its split, which all four trainables share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    directions: ClassVar[dict[str, str]] = _ERRORS
    headline: ClassVar[list[str]] = ["test_smse", "test_snlp"]
    labels: ClassVar[dict[str, str]] = _LABELS
    resources: ClassVar[dict[str, float]] = {"cpu": 1, "gpu": 0}

    dataset: str = Field(
        "diabetes", description=f"{', '.join(regression.DATASETS)}, or a CSV or Parquet file"
    )
    target: str = Field("", description="The column of your file to predict")
    ignore: list[str] = Field([], description="Columns of your file to leave out")
    categorical: list[str] = Field([], description="Columns of your file to encode one-hot")
    missing: Literal["refuse", "drop_rows", "mean"] = Field(
        "refuse", description="What to do about missing values in your file"
    )
    data_digest: str = Field(
        "", pattern="^([0-9a-f]{12})?$", description="Filled in from the contents of your file"
    )
    test_fraction: float = Field(0.25, ge=0, lt=1, description="Share of the rows for testing")
    val_fraction: float = Field(0.1, ge=0, lt=1, description="Share of the rest for validation")
    train_rows: int | None = Field(
        None, ge=table.MIN_TRAIN_ROWS, description="Train on at most this many of the rest"
    )

    @field_validator("dataset")
    @classmethod
    def _name_or_file(cls, dataset: str) -> str:
        if dataset in regression.DATASETS or dataset.lower().endswith(SUFFIXES):
            return dataset
        hint = suggestion(dataset, regression.DATASETS)
        raise ValueError(f"neither a {'/'.join(SUFFIXES)} file nor a dataset's name{hint}")

    @field_validator("ignore", "categorical", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return sorted(set(map(str, names))) if isinstance(names, list | tuple) else [names]

    @model_validator(mode="after")
    def _pin_the_file(self) -> Self:
        if self.dataset not in regression.DATASETS:
            if not self.target:
                raise ValueError(f"dataset {self.dataset} needs `target`, the column to predict")
            with files.errors_about(self.dataset):
                self.data_digest = self.data_digest or self._user_table().digest()
        return self

    def inapplicable(self) -> set[str]:
        """Return the names of the fields that have no effect on this configuration."""
        if self.dataset not in regression.DATASETS:
            return set()
        names = {"target", "ignore", "categorical", "missing", "data_digest"}
        return names | {"test_fraction"} if self.dataset == "sarcos" else names

    @classmethod
    def prepare(cls, configs: list[dict[str, Any]]) -> list[Path]:
        """Prepare these configurations' tables, and return their files.

        Raises `InputError` if one cannot be read, or has too few or too many rows.
        """
        prepared: dict[tuple[UserTable, str], Path] = {}
        for config in map(cls.model_validate, configs):
            key = config._user_table(), config.data_digest
            if key not in prepared:
                prepared[key] = config._prepared_file()
            config._sizes(table.read(prepared[key]))
        return list(prepared.values())

    @classmethod
    def preload(cls, config: dict[str, Any]) -> None:
        """Load a configuration's table, for forks to share. Raises as `prepare` does."""
        table.read(cls.model_validate(config)._prepared_file())

    def split(self, seed: int) -> tuple[dict[str, table.Rows], list[str]]:
        """Return the seed's `train`, `val` and `test` rows, and the inputs' names.

        Raises as `prepare` does.
        """
        found = table.read(self._prepared_file())
        return found.draw(self._sizes(found), seed), found.columns

    def check_training_rows(self, rows: int) -> None:
        """Raise `InputError` if the method cannot take this number of training rows."""

    def _sizes(self, found: table.Table) -> table.Sizes:
        with files.errors_about(self.dataset):
            sizes = found.sizes(self.test_fraction, self.val_fraction, self.train_rows)
            self.check_training_rows(sizes.train)
        return sizes

    def _prepared_file(self) -> Path:
        if self.dataset in regression.DATASETS:
            return regression.prepare(self.dataset)
        return self._user_table().prepare(self.data_digest)

    def _user_table(self) -> UserTable:
        columns = tuple(self.ignore), tuple(self.categorical)
        return UserTable(self.dataset, table.ColumnRules(self.target, *columns, self.missing))


class LinearRegressionConfig(DataConfig):
    """Ordinary least squares."""


class GradientBoostingConfig(DataConfig):
    """Histogram gradient boosting from scikit-learn, with its defaults."""

    headline: ClassVar[list[str]] = ["test_smse"]

    trees: int = Field(100, ge=1, le=10_000, description="Rounds of boosting")
    shrinkage: float = Field(0.1, gt=0, le=1, description="Factor on each tree's values")
    max_leaves: int = Field(31, ge=2, le=1024, description="Leaves in a tree, at most")
    min_leaf_rows: int = Field(20, ge=1, description="Training rows in a leaf, at least")


class GpConfig(DataConfig):
    """What the sparse and the exact Gaussian process have in common."""

    directions: ClassVar[dict[str, str]] = _ERRORS | {"objective": "max"}
    incomparable: ClassVar[dict[str, list[str]]] = {"objective": _OBJECTIVE_DEPENDS_ON}
    resources: ClassVar[dict[str, float]] = {"cpu": 1, "gpu": 0.25}

    kernel: Literal["rbf", "matern12", "matern32", "matern52"] = Field(
        "rbf", description="Squared exponential, or Matérn of smoothness 1/2, 3/2 or 5/2"
    )
    ard: bool = Field(False, description="A lengthscale for each input, rather than one for all")
    max_iterations: int = Field(500, ge=1, description="L-BFGS ends here at the latest")
    tolerance: float = Field(
        1e-8, ge=0, description="Stop when ten iterations gain less, in nats per training row"
    )


class ExactGpConfig(GpConfig):
    """A Gaussian process fitted by its exact marginal likelihood, on up to 5,000 rows."""

    def check_training_rows(self, rows: int) -> None:
        if rows > MAX_EXACT_ROWS:
            raise InputError(
                f"exact_gp takes at most {MAX_EXACT_ROWS:,} training rows, and there are "
                f"{rows:,}. Use sparse_gp, or a subset with `train_rows`"
            )


class SparseGpConfig(GpConfig):
    """A Gaussian process summarised by inducing points."""

    approximation: Literal["vfe", "pp", "spgp"] = Field(
        "vfe", description="Titsias's variational bound, the projected process, or SPGP (FITC)"
    )
    inducing_points: int = Field(50, ge=1, le=2000, description="How many there are")
    selection: Literal["gradient", "greedy", "random"] = Field(
        "gradient", description="Inducing inputs are learnt, or picked among the training inputs"
    )
    candidates: int = Field(
        256, ge=1, description="Training inputs, drawn at random, that each greedy pick compares"
    )

    def inapplicable(self) -> set[str]:
        return super().inapplicable() | (set() if self.selection == "greedy" else {"candidates"})

    def check_training_rows(self, rows: int) -> None:
        if self.inducing_points > rows:
            raise InputError(
                f"inducing_points is {self.inducing_points}, but there are {rows:,} training rows"
            )
        if rows * self.inducing_points > MAX_SPARSE_ENTRIES:
            raise InputError(
                f"{rows:,} training rows × {self.inducing_points:,} inducing_points is over the "
                f"limit of {MAX_SPARSE_ENTRIES:,}. Lower `inducing_points` or `train_rows`"
            )
