"""A search's ranges and candidates in Optuna's terms."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from analysis.record.search_log import ends_of, kind_of


class OptunaSpace:
    """A search's ranges as Optuna distributions.

    Optuna takes only plain choices, so lists, mappings and mixtures go to it as JSON text.
    """

    def __init__(self, space: Mapping[str, Mapping[str, list[Any]]]) -> None:
        self.distributions: dict[str, BaseDistribution] = {}
        self._as_text: set[str] = set()
        for name, extent in space.items():
            kind, values = kind_of(extent), ends_of(extent)
            if kind == "choice":
                types = set(map(type, values))
                if not (types <= {int, float} or types <= {str, bool, type(None)}):
                    self._as_text.add(name)
                self.distributions[name] = CategoricalDistribution(
                    [self._to_optuna(name, value) for value in values]
                )
            else:
                numbers = IntDistribution if kind.endswith("int") else FloatDistribution
                options: dict[str, Any] = {"log": kind.startswith("log")}
                if "step" in extent and not options["log"]:  # Optuna takes only one of the two.
                    options["step"] = extent["step"]
                self.distributions[name] = numbers(values[0], values[1], **options)

    def values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameter values that a trial's `params` stand for."""
        return {k: json.loads(v) if k in self._as_text else v for k, v in params.items()}

    def trial(self, values: Mapping[str, Any], state: TrialState, **more: Any) -> FrozenTrial:
        """Return a trial with these values. `more` goes to `optuna.trial.create_trial`."""
        params = {name: self._to_optuna(name, value) for name, value in values.items()}
        return optuna.trial.create_trial(
            state=state, params=params, distributions=self.distributions, **more
        )

    def _to_optuna(self, name: str, value: Any) -> Any:
        return json.dumps(value, sort_keys=True) if name in self._as_text else value


def new_study(trials: Iterable[FrozenTrial] = (), **options: Any) -> optuna.Study:
    """Return `optuna.create_study(**options)` with these trials, without its log message."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(**options)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials(trials)
    return study
