"""The search of one grid cell. All that it knows is read back from its log and its runs."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from pydantic import ValidationError

from analysis.record import RunRecord
from analysis.record.search_log import RunAssignment, SearchLog
from search_spaces import Configuration, run_id
from search_spaces.grid import is_excluded
from search_spaces.identity import config_key, exact
from search_spaces.search import MAX_BUDGET, Search
from sweeper.planning.plan import Plan
from sweeper.runs import Run, loss_of
from sweeper.sources.search.proposals import Proposer, Values
from sweeper.worker.steps import training_seconds
from sweeper_common.errors import suggestion

_RAMP = 3  # With a budget in time, each run that has shown its length lets so many more start.


class Result(NamedTuple):
    """What a search keeps of a finished run."""

    loss: float | None  # None counts against the candidate
    broken: list[str]  # the entries of `require` that it does not meet
    excess: list[float]  # by how much it is past the bound of each entry
    trained: float  # the seconds up to its last step
    finished_at: str | None


def _excess(value: Any, relation: str, bound: float) -> float:
    sign = 1 if relation.startswith("<") else -1
    return sign * (value - bound) if isinstance(value, int | float) else math.nan


def digest(text: str) -> str:
    """Return 16 hex digits that stand for a text."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def new_log(search: Search, cell: Configuration, salt: str = "") -> SearchLog:
    """Return the empty log of a cell's search. Another `salt` gives it another id."""
    space = {name: search.space[name].model_dump() for name in cell.tuned}
    search_id = digest(cell.key + search.definition(cell.tuned) + salt)
    log = SearchLog(search_id, cell.trainable, cell.params, space, search.metric, search.direction)
    log.rule = "fidelity" if space and search.fidelity.keys() & cell.params.keys() else "race"
    return log


class CellSearch(ABC):
    """Decides on a cell's runs, and notes each in `log`. Raises `SpecError` if seeds conflict.

    A subclass is a rule for spending the budget.
    """

    def __init__(self, plan: Plan, cell: Configuration, log: SearchLog) -> None:
        spec, self._cell = plan.parts[cell.variant], cell
        assert spec.search
        self.log, self._plan, self._spec, self._search = log, plan, spec, spec.search
        self.places = {run.run_id: place for place, run in enumerate(log.runs)}
        self.winner: Configuration | None = None  # Known once the search is over.
        self._declaration = plan.declarations[log.trainable]
        self._proposer = Proposer(spec.search, list(log.space), log.draws)
        self._configs = [self._configuration(values) for values in log.candidates]
        self._known = {exact(config.params) for config in self._configs}
        self._results: dict[str, Result] = {}
        self._settled = False
        self._corrections = 0  # How often one of its runs was replaced, or is about to be.
        self._redoing: set[str] = set()
        if used := sorted({t.seed for t in log.runs}.intersection(spec.search.confirm_seeds)):
            message = f"the search in this folder has used seed {used[0]}, so it cannot confirm"
            raise spec.origin.error(("search", "confirm_seeds"), message)
        if log.runs and any(a != b for a, b in zip(log.seeds, spec.seeds, strict=False)):
            message = f"the search in this folder has raced on {log.seeds}: add seeds after those"
            raise spec.origin.error(("seeds",), f"{message}, or choose another --out")
        log.seeds, log.require = spec.seeds, spec.search.bounds
        log.sampler, log.is_timed = spec.search.sampler, bool(spec.search.seconds)
        if step_by := spec.search.at_best:
            log.at_best = [step_by, plan.directions.get(step_by, spec.search.direction)]

    @abstractmethod
    def _next_assignment(self) -> RunAssignment | None:
        """Return the next run, or None if results are due or the search is over."""

    @abstractmethod
    def _is_over(self) -> bool:
        """Tell, once every run has a result, whether the rule would ask for no more."""

    @abstractmethod
    def _incumbent(self) -> int | None:
        """Return the candidate that wins if the search ends now."""

    @abstractmethod
    def _most_to_try(self) -> int:
        """Return the most runs that the rule may yet ask for."""

    def note_corrections(
        self, finished: Collection[str], recorded: Collection[str], set_aside: Counter[str]
    ) -> None:
        """Find the runs whose results have changed, or will, since the search learnt from them.

        A run that is `recorded` but not `finished` has failed, and is being tried again.
        """
        retrying = {i for i in self.places if i in recorded and i not in finished}
        self.log.retried = sorted(retrying.union(self.log.retried))
        self._corrections = len(self.log.retried) + sum(set_aside[i] for i in self.places)
        self._redoing = retrying | {i for i in self.places if set_aside[i] and i not in finished}

    def started(self) -> list[Run]:
        """Return the search runs that have been decided on so far, and can start."""
        return list(map(self._run_of, self.log.runs))

    def on_result(self, record: RunRecord) -> None:
        """Take the result of one of this cell's search runs."""
        status, metrics = self.log.outcome(record)
        loss = loss_of(metrics, self._search.metric, self._search.sign)
        values = record.params | record.metrics | metrics
        is_whole = status == "completed" and "curve_withheld" not in record.provenance
        run = self.log.runs[place := self.places[record.run_id]]
        if is_whole and not (run.length or self._has_worked):  # A short run may end before a score.
            self._refuse_unreported(record, loss, values)
        counts = status == "completed" and loss is not None and math.isfinite(loss)
        self._results[record.run_id] = Result(
            loss if counts else None,  # A time may be infinite.
            self.log.broken(values) if counts else [],
            [_excess(values.get(name), *bound) for name, *bound in self.log.require],
            training_seconds(record),
            record.provenance.get("finished_at"),
        )
        if run.seconds is None:
            donor = self._results.get(record.provenance.get("continued_from") or "")
            seconds = max(0.0, record.duration - (donor.trained if donor else 0))
            self.log.runs[place] = run._replace(seconds=round(seconds, 4))

    def decide(self) -> list[Run]:
        """Return the next run, or the winner's confirmation, or nothing while results are due."""
        log = self.log
        if self._settled or not self._redoing <= self._results.keys():
            return []
        if log.is_timed:
            timed = sum(result.loss is not None for result in self._results.values())
            if len(log.runs) - len(self._results) > _RAMP * timed:
                return []
        if not (assignment := self._next_assignment()):
            return self.conclusion()
        self.places[assignment.run_id] = len(log.runs)
        log.runs.append(assignment)
        log.draws = self._proposer.draws
        self._count_what_is_to_come()
        return [self._run_of(assignment)]

    def conclusion(self) -> list[Run]:
        """Return the runs on fresh seeds, or nothing if the search is not over."""
        log, confirming, baseline = self.log, list[Run](), list[Run]()
        if len(self._results) == len(log.runs) and self._is_over():
            self._settled, log.winner = True, self._incumbent()
            if not log.space:  # Nothing applies to this cell that could be tuned.
                self.winner = self._configuration({})
            elif log.winner is not None:
                self.winner = self._configs[log.winner]
                baseline = self._on_fresh_seeds(self._configs[0]) if self._search.has_start else []
            confirming = self._on_fresh_seeds(self.winner) if self.winner else []
        log.confirming, log.baseline = ([run.run_id for run in r] for r in (confirming, baseline))
        self._count_what_is_to_come()
        # The start's runs count as search runs, or tables would mix them with the winner's.
        return confirming + [run._replace(phase="search") for run in baseline if log.winner]

    def remarks(self) -> list[str]:
        """Return what the user should know of a search that is over, each as a predicate."""
        if not self._settled:
            return []
        if not self.log.confirming:
            broken = {text: None for result in self._results.values() for text in result.broken}
            finite = f"with a finite {self.log.objective}"
            unmet = f"and met {' and '.join(broken)}" if broken else finite
            return [f"has no winner: no candidate completed all its runs {unmet}"]
        found = [f"may gain from a wider range: the winner's {each}" for each in self.log.edges()]
        if self.log.is_timed and len(self.log.runs) >= MAX_BUDGET:
            found.append(f"ended at the limit of {MAX_BUDGET:,} runs, before its time was spent")
        return found

    @property
    def _has_worked(self) -> bool:
        full = (self._results.get(run.run_id) for run in self.log.runs if not run.length)
        return any(result and result.loss is not None for result in full)

    @property
    def _budget(self) -> float:
        """The budget in full runs. A time is worth as many as the finished runs suggest."""
        if isinstance(budget := self._search.budget if self.log.space else 0, int):
            return budget
        done = [run for run in self.log.runs if run.seconds is not None]
        if not (seconds := sum(run.seconds or 0 for run in done)):
            return MAX_BUDGET
        runs = sum(run.cost for run in done) * (self._search.seconds or 0) / seconds
        return min(MAX_BUDGET, max(1, runs))

    def _count_what_is_to_come(self) -> None:
        has_baseline = bool(self.log.space) and self._search.has_start
        fresh = len(self._search.confirm_seeds) * (1 + has_baseline)
        self.log.to_come = 0 if self._settled else self._most_to_try() + fresh

    def _propose(self, proposals: Iterable[Values]) -> bool:
        """Add the first usable proposal as a candidate, or else note that there are no more."""
        if is_start := self._search.has_start and not self._configs:
            ranges = {name: self._search.space[name] for name in self.log.space}
            defaults = self._declaration.defaults
            proposals = [{n: r.start if r.has_start else defaults[n] for n, r in ranges.items()}]
        for values in proposals:
            try:
                config = self._configuration(values)
                for length in self._search.lengths[:-1]:
                    self._configuration(values, length)
            except ValidationError as error:  # The trainable does not take these values together.
                if not is_start:
                    continue
                problem = f"the start {values} is refused: {error.errors()[0]['msg']}"
                raise self._spec.origin.error(("search", "space"), problem) from None
            is_new = exact(config.params) not in self._known
            if is_start or (is_new and not is_excluded(self._spec, config)):
                self.log.candidates.append(values)
                self._configs.append(config)
                self._known.add(exact(config.params))
                return True
        self.log.exhausted = True
        return False

    def _configuration(self, values: Values, length: float | None = None) -> Configuration:
        lengths = {name: length or full for name, (_, full) in self._search.fidelity.items()}
        name, params = self.log.trainable, self._plan.resolve(self._cell, values | lengths)
        key = config_key(name, params, self._declaration.defaults)
        return Configuration(name, params, key, variant=self._cell.variant)

    def _assignment(self, candidate: int, seed: int, length: float | None = None) -> RunAssignment:
        """`seed` is a place in the list of seeds."""
        config, seed = self._configs[candidate], self._spec.seeds[seed]
        # An id of its own keeps a pruned run from standing in for a grid's or another search's.
        key = config.key + self.log.search_id + (f"@{length:g}" if length else "")
        if any(other.key == config.key for other in self._configs[:candidate]):
            key += exact(config.params)  # Such candidates differ as 1 and 1.0 do.
        return RunAssignment(run_id(key, seed), candidate, seed, [], length)

    def _run_of(self, assignment: RunAssignment) -> Run:
        config = self._configs[assignment.candidate]
        if assignment.length:
            values = self.log.candidates[assignment.candidate]
            config = self._configuration(values, assignment.length)
        self._plan.ids.label(assignment.run_id, config.variant)
        known = assignment.run_id, config.trainable, config.params, assignment.seed
        return Run(*known, "search", short=bool(assignment.length))

    def _on_fresh_seeds(self, config: Configuration) -> list[Run]:
        seeds = self._search.confirm_seeds
        return [run for seed in seeds for run in self._plan.confirming(config, seed)]

    def _refuse_unreported(
        self, record: RunRecord, loss: float | None, values: dict[str, Any]
    ) -> None:
        """If the first run to complete lacks a metric, so will all the others."""
        search, error = self._search, self._spec.origin.error
        if loss is None and search.at_best:
            problem = f"{record.trainable} gave no {search.metric} at a step with the best"
            raise error(("search", "at_best"), f"{problem} {search.at_best}: report both each step")
        if loss is None:
            problem = f"{record.trainable} gave no number called {search.metric}"
            raise error(("search",), problem + suggestion(search.metric, record.metrics))
        for name, _, _ in search.bounds:
            if not isinstance(values.get(name), int | float):
                problem = f"{record.trainable} gave no number called {name}"
                raise error(("search", "require"), problem + suggestion(name, record.metrics))
