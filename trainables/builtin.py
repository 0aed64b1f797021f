"""The trainables that ship with Sweeper. Their `Config` can be read without importing torch."""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class Builtin(NamedTuple):
    target: str
    config: str


BUILTINS = {
    "vae": Builtin("trainables.vae.trainable:Vae", "trainables.vae.config:VaeConfig"),
    "maml_vae": Builtin("trainables.vae.trainable:MamlVae", "trainables.vae.config:MamlVaeConfig"),
    "sparse_gp": Builtin("trainables.gp.trainable:SparseGp", "trainables.gp.config:SparseGpConfig"),
    "exact_gp": Builtin("trainables.gp.trainable:ExactGp", "trainables.gp.config:ExactGpConfig"),
    "linear_regression": Builtin(
        "trainables.gp.baselines:LinearRegression", "trainables.gp.config:LinearRegressionConfig"
    ),
    "gradient_boosting": Builtin(
        "trainables.gp.baselines:GradientBoosting", "trainables.gp.config:GradientBoostingConfig"
    ),
}


def target_of(trainable: Any) -> Any:
    """The class behind a built-in's name. A function or class is returned as it is."""
    if not isinstance(trainable, str):
        return trainable
    if trainable not in BUILTINS:
        raise ValueError(f"{trainable!r} is not a built-in trainable: {', '.join(BUILTINS)}")
    return resolve_name(BUILTINS[trainable].target)
