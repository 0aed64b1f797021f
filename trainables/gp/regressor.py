"""What the four methods share: standardisation, a fitted model in the data's units, and scores."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sweeper_common.errors import InputError
from sweeper_common.logs.log import number_or_text
from trainables.datasets.tabular.table import Rows
from trainables.gp.config import DataConfig


class Prediction(NamedTuple):
    """The predictive mean of each row, and its variance if the method has one."""

    mean: np.ndarray
    variance: np.ndarray | None  # of a new observation, so with the noise


class Scaling(NamedTuple):
    """The means and standard deviations of the training rows."""

    columns: list[str]
    input_mean: np.ndarray
    input_std: np.ndarray  # 0 for a constant column
    target_mean: float
    target_std: float

    @classmethod
    def of(cls, train: Rows, columns: list[str]) -> "Scaling":
        """Return the scaling of these rows. Raises `InputError` if their target is constant."""
        if np.ptp(train.targets) == 0:
            raise InputError("the target has one value only in this seed's training rows")
        known = np.ma.masked_invalid(train.inputs)
        std = (known.std(0) * (known.max(0) > known.min(0))).filled(0)
        targets = float(train.targets.mean()), float(train.targets.std())
        return cls(columns, known.mean(0).filled(0), std, *targets)

    def inputs(self, raw: np.ndarray) -> np.ndarray:
        """Return standardised inputs. Missing values, and columns constant in training, give 0."""
        usable = (self.input_std > 0) & ~np.isnan(raw)
        return np.divide(raw - self.input_mean, self.input_std, np.zeros(raw.shape), where=usable)

    def rows(self, raw: Rows) -> Rows:
        """Return the rows with standardised inputs and targets."""
        return Rows(self.inputs(raw.inputs), (raw.targets - self.target_mean) / self.target_std)


class Regressor(ABC):
    """A fitted model. It takes and gives NumPy arrays in the data's own units."""

    def __init__(self, config: Any, scaling: Scaling, fit: dict[str, Any]) -> None:
        self.config, self.scaling, self.fit = config, scaling, fit

    @property
    def columns(self) -> list[str]:
        """The inputs' names, in the order that `predict` takes them."""
        return self.scaling.columns

    def predict(self, inputs: ArrayLike) -> Prediction:
        """Return the prediction for (rows, len(columns)), or a DataFrame like the training table.

        Raises `InputError` for another shape, a missing column or an ambiguous level.
        """
        if hasattr(inputs, "columns"):
            inputs = _inputs_of(inputs, self.columns)
        raw = np.asarray(inputs, float)
        if raw.shape[1:] != (len(self.columns),):
            raise InputError(f"inputs have the shape {raw.shape}, not (rows, {len(self.columns)})")
        mean, variance = self._predict_standardized(self.scaling.inputs(raw))
        std = self.scaling.target_std
        return Prediction(
            self.scaling.target_mean + std * mean, None if variance is None else std**2 * variance
        )

    def scores(self, rows: Rows) -> dict[str, float]:
        """Return these rows' SMSE, unless their targets are equal, and SNLP, given a variance."""
        mean, variance = self.predict(rows.inputs)
        scores = {}
        if np.ptp(rows.targets) > 0:
            scores["smse"] = float(np.mean((rows.targets - mean) ** 2) / rows.targets.var())
        if variance is not None:
            trivial = _surprise(rows.targets - self.scaling.target_mean, self.scaling.target_std**2)
            scores["snlp"] = _surprise(rows.targets - mean, variance) - trivial
        return scores

    @abstractmethod
    def _predict_standardized(self, inputs: np.ndarray) -> Prediction: ...


def _inputs_of(frame: Any, names: list[str]) -> np.ndarray:
    """The input `town=x` is 1 where the column `town` holds x."""
    found = {name: np.asarray(frame[name].astype(float)) for name in names if name in frame}
    for column in frame.columns:
        prefix = f"{column}="
        if own := [name for name in names if name.startswith(prefix) and name not in found]:
            hot = _one_hot(frame[column], [name.removeprefix(prefix) for name in own])
            found.update(zip(own, hot, strict=True))
    if lacking := [name for name in names if name not in found]:
        raise InputError(f"the rows lack the column {lacking[0].partition('=')[0]!r}")
    return np.column_stack([found[name] for name in names])


def _one_hot(column: Any, levels: list[str]) -> np.ndarray:
    """(levels, rows). Levels are a file's text, of which pandas may make numbers or booleans."""
    values, wanted = column.convert_dtypes(), list[Any](levels)
    if values.dtype.kind in "iuf":
        wanted = [number_or_text(level.replace(",", ".")) for level in levels]
    elif values.dtype.kind == "b":
        wanted = [level.lower() for level in levels]
        values = values.astype("string").str.lower()
    else:
        values = values.astype("string").str.strip()
    hot = np.stack([(values == level).to_numpy(bool, na_value=False) for level in wanted])
    if len(unclear := column[hot.sum(0) > 1]):
        problem = f"{unclear.iloc[0]} in {column.name!r} fits several levels"
        raise InputError(f"{problem}: give that column as text, as the file has it")
    return hot.astype(float)


def _surprise(errors: np.ndarray, variance: np.ndarray | float) -> float:
    """The mean negative log density of Gaussian errors."""
    return float(np.mean(np.log(2 * np.pi * variance) + errors**2 / variance) / 2)


class RegressionTrainable(ABC):
    """A run on one seed's split. Subclasses add `step` and the state."""

    Config: ClassVar[type[DataConfig]]
    Model: ClassVar[type[Regressor]]
    loaded: dict[str, Any] | None = None  # a stored fit, which stands in for training

    def __init__(self, config: dict[str, Any], seed: int) -> None:
        self.config: Any = self.Config(**config)
        self.seed = seed
        self.held_out, columns = self.config.split(seed)
        train = self.held_out.pop("train")
        self.scaling = Scaling.of(train, columns)
        self.train = self.scaling.rows(train)

    @abstractmethod
    def fitted(self) -> dict[str, Any] | None:
        """Return the arrays that `Model` predicts from, or None if there is no usable fit."""

    def evaluate(self) -> dict[str, float]:
        """Return the validation and test scores, and the number of training rows."""
        return self._scores("val", "test") | {"n_train": len(self.train.targets)}

    def weights(self) -> dict[str, Any] | None:
        """Return what `from_weights` takes, or None if there is no usable fit."""
        fit = self.loaded or self.fitted()
        return fit and {"scaling": self.scaling._asdict(), "fit": fit}

    def load_weights(self, weights: dict[str, Any]) -> None:
        """Make `evaluate` score this fit, which `weights` returned for the same config and seed."""
        self.loaded = weights["fit"]

    @classmethod
    def from_weights(cls, config: dict[str, Any], weights: dict[str, Any]) -> Regressor:
        """Return the model of a run's `config` and `weights`, on the CPU. It needs no data file."""
        return cls.Model(cls.Config(**config), Scaling(**weights["scaling"]), weights["fit"])

    def _scores(self, *parts: str) -> dict[str, float]:
        wanted = [part for part in parts if part in self.held_out]
        if not wanted or not (fit := self.loaded or self.fitted()):
            return {}
        model = self.Model(self.config, self.scaling, fit)
        scores = {part: model.scores(self.held_out[part]) for part in wanted}
        return {f"{part}_{name}": value for part in wanted for name, value in scores[part].items()}
