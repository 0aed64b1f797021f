"""Optuna's next proposal, as a function of the results so far. Optuna keeps no state of ours."""

import itertools
import math
import warnings
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from optuna.exceptions import ExperimentalWarning
from optuna.samplers import QMCSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from analysis.record.search_log import is_inside
from analysis.stats.studies import OptunaSpace, new_study
from search_spaces.search import Range, Search
from trainables.context import stream_seed

_TPE_TRIES, _BLIND_TRIES = 5, 200
_MOST_ENUMERATED = 100_000
Values = dict[str, Any]


class Standing(NamedTuple):
    """What is known of a candidate. It has no loss while it runs, or once it is out."""

    loss: float | None
    out: bool
    last_step: tuple[int, float] | None = None  # Where it was pruned, and with what loss.


class Proposer:
    """Every cell has the same sampler seed, so all start from the same points."""

    def __init__(self, search: Search, names: list[str], draws: int = 0) -> None:
        self.draws = draws
        self._search = search
        self._ranges = {name: search.space[name] for name in names}
        self._extents = {name: extent.model_dump() for name, extent in self._ranges.items()}
        self._space = OptunaSpace(self._extents)
        self._trials: dict[int, FrozenTrial] = {}  # By candidate.
        self._sequence = itertools.islice(self._quasi_random(), draws, None)

    def proposals(self, standings: list[Standing], earlier: list[Values]) -> Iterator[Values]:
        """Points to take the first usable one of. They end when nothing new is to be found."""
        if self._search.sampler == "tpe":
            for index in range(max(self._trials, default=-1) + 1, len(earlier)):
                is_start = self._search.has_start and not index  # It may be outside the ranges.
                inside = (is_inside(self._extents[n], value) for n, value in earlier[index].items())
                if not is_start or all(inside):
                    self._trials[index] = self._space.trial(earlier[index], TrialState.RUNNING)
                    self._trials[index].number = index + 1  # The trial that is asked for has 0.
            trials = [self._trial(trial, standings[i]) for i, trial in self._trials.items()]
            for _ in range(_TPE_TRIES):
                yield self._ask(TPESampler(seed=self.next_seed()), trials)
        for _ in range(_BLIND_TRIES):
            if self._search.sampler == "qmc":
                self.draws += 1
                yield next(self._sequence)
            else:
                yield self._ask(RandomSampler(self.next_seed()), [])
        axes = [_all_values(extent) for extent in self._ranges.values()]
        if math.prod(map(len, axes)) <= _MOST_ENUMERATED:
            yield from (dict(zip(self._ranges, p, strict=True)) for p in itertools.product(*axes))

    def next_seed(self) -> int:
        """Return a seed that no earlier proposal has had."""
        self.draws += 1
        return stream_seed(self._search.sampler_seed, "proposal", self.draws) % 2**32

    def _ask(self, sampler: TPESampler | RandomSampler, trials: list[FrozenTrial]) -> Values:
        study = new_study(sampler=sampler, storage=_Storage(trials))
        return self._tidy(study.ask(self._space.distributions).params)

    def _quasi_random(self) -> Iterator[Values]:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study = new_study(sampler=QMCSampler(scramble=True, seed=self._search.sampler_seed))
        while True:
            trial = study.ask(self._space.distributions)
            study.tell(trial, 0)
            yield self._tidy(trial.params)

    def _tidy(self, params: dict[str, Any]) -> Values:
        values = self._space.values(params)
        for name, extent in self._ranges.items():
            if extent.step or extent.kind.endswith("uniform"):
                values[name] = extent.rounded(values[name])
        return values

    def _trial(self, trial: FrozenTrial, standing: Standing) -> FrozenTrial:
        """TPE ranks pruned trials last, and last of all those that reported no step."""
        trial.intermediate_values = dict([standing.last_step] if standing.last_step else [])
        trial.value, trial.state = standing.loss, TrialState.COMPLETE
        if standing.loss is None:  # TPE keeps away from a running trial.
            trial.state = TrialState.PRUNED if standing.out else TrialState.RUNNING
        return trial


class _Storage(InMemoryStorage):
    """Shows a study our trials. Adding them would copy each, which takes longer than sampling."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._given = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._given if states is None or trial.state in states]


def _all_values(extent: Range) -> list[Any] | range:
    if extent.step:
        few = extent.steps() < _MOST_ENUMERATED
        return list(map(extent.at_step, range(extent.steps() + 1))) if few else []
    if extent.kind.endswith("int"):
        return range(extent.values[0], extent.values[1] + 1)
    return extent.values if extent.kind == "choice" else []
