"""The rule for runs of several lengths: a new candidate, more steps or another seed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from analysis.record import RunRecord
from analysis.record.search_log import RunAssignment, SearchLog
from search_spaces import Configuration
from search_spaces.search import MAX_BUDGET, MAX_SHORT_RUNS
from sweeper.planning.plan import Plan
from sweeper.runs import loss_of
from sweeper.sources.search.beliefs import (
    Evidence,
    Step,
    best_step,
    leader,
    longest,
    smoothed,
    will_miss,
)
from sweeper.sources.search.cell import CellSearch
from sweeper.sources.search.proposals import Standing, Values
from sweeper.sources.search.surrogate import Cube, Surrogate

_FIRST_FIT, _FITS = 8, 4  # Fits begin at so many results, and number _FITS × √cost.
_LEAST_WORTH = 0.003  # What a run must promise past the budget, or once the space is exhausted.
_OUT_SCORE = -1.5  # What the Gaussian process is told of a candidate that is out.
_MISLEADING = 0.5  # Trust has failed below this part of what it begins at.
_CHECKS, _CHECK_EVERY = 5, 3  # So many check the trust, but only one in so many of the budget.
_TAIL, _RECENT, _TRIES, _SLACK = 10, 10, 5, 1e-9


class _State(NamedTuple):
    """A row for each candidate, and a last one for a new one."""

    evidence: Evidence
    reached: np.ndarray  # The longest level that each seed was given, or −1.
    is_free: np.ndarray  # Whether each seed may have another run now.
    is_out: np.ndarray


class FidelitySearch(CellSearch):
    """Stored searches go on under this rule, so other decisions need a rule of another name."""

    def __init__(self, plan: Plan, cell: Configuration, log: SearchLog) -> None:
        super().__init__(plan, cell, log)
        (self._name,), self._lengths = self._search.fidelity, self._search.lengths
        self._shares, self._full = (
            np.array(self._lengths) / self._lengths[-1],
            len(self._lengths) - 1,
        )
        self._cube = Cube({name: self._search.space[name] for name in log.space})
        self._points: list[list[float]] = []
        self._slots: list[tuple[int, int, int]] = []  # Each run's candidate, seed and level.
        self._curves: dict[int, np.ndarray] = {}  # What `smoothed` gives, by the place of the run.
        self._unscored: set[int] = set()  # The short runs that ended well, but before a score.
        self._begun: set[tuple[int, int]] = set()  # The candidates and seeds that have a result.
        self._surrogate: Surrogate | None = None
        # Runs are taken to go on from shorter ones as declared, and then as the last one did.
        self._continues = self._declaration.length == self._name and self._spec.keep != "nothing"

    def on_result(self, record: RunRecord) -> None:
        record = replace(record, status="completed") if record.status == "pruned" else record
        run = self.log.runs[place := self.places[record.run_id]]
        if record.status == "completed":
            if run.seconds is None:
                donor = self.places.get(record.provenance.get("continued_from") or "")
                saved = 0 if donor is None else self._share(self.log.runs[donor])
                run = self.log.runs[place] = run._replace(cost=self._share(run) - saved)
            if (run.candidate, run.seed) in self._begun:
                self._continues = run.cost < self._share(run)
            self._begun.add((run.candidate, run.seed))
        super().on_result(record)
        metric, sign = self._search.metric, self._search.sign
        if (loss := self._results[record.run_id].loss) is not None:
            steps = (loss_of(step, metric, sign) for step in reversed(record.history))
            tail = list(itertools.islice((x for x in steps if x is not None), _TAIL))[::-1]
            is_its_end = tail[-1:] == [loss] and np.isfinite(tail).all() and not self.log.at_best
            self._curves[place] = smoothed(tail if is_its_end else [loss])
        elif run.length and self.log.outcome(record)[0] == "completed":
            last = loss_of(record.metrics, self._plan.curve_of(metric), sign)
            if last is None or math.isfinite(last):  # A curve that ends in NaN has diverged.
                self._unscored.add(place)

    def remarks(self) -> list[str]:
        found = super().remarks()
        least = _MISLEADING * math.sqrt(self._shares[0])
        if self._settled and self._state().evidence.trust[0] < least:
            found.append(
                f"found that scores at {self._name} = {self._lengths[0]} say little of the final "
                "ones, and gave them little weight"
            )
        return found

    def _next_assignment(self) -> RunAssignment | None:
        state = self._state()
        means, variances = self._beliefs(state)
        while step := self._next_step(state, means, variances):
            if step.candidate < len(self._configs) or self._propose(self._proposals(state, means)):
                self.log.winner = self._leader(state, means)
                length = self._lengths[step.level] if step.level < self._full else None
                cost = self._costs()[state.reached[step.candidate, step.seed] + 1, step.level]
                run = self._assignment(step.candidate, step.seed, length)
                return run._replace(cost=float(cost))
        return None

    def _is_over(self) -> bool:
        state = self._state()
        return self._next_step(state, *self._beliefs(state)) is None

    def _incumbent(self) -> int | None:
        state = self._state()
        return self._leader(state, self._beliefs(state)[0])

    def _most_to_try(self) -> int:
        runs = math.floor(max(0, self._left + self._allowance) / self._costs().min())
        return min(runs, self._runs_left)

    @property
    def _left(self) -> float:
        return self._budget - sum(run.cost for run in self.log.runs) + _SLACK

    @property
    def _runs_left(self) -> int:
        return max(0, (MAX_BUDGET if self.log.is_timed else MAX_SHORT_RUNS) - len(self.log.runs))

    @property
    def _allowance(self) -> float:
        """All seeds for a candidate for each corrected run, up to about the budget once more."""
        seeds = len(self._spec.seeds)
        return min(self._corrections * seeds, max(seeds, self._budget))

    def _next_step(self, state: _State, means: np.ndarray, variances: np.ndarray) -> Step | None:
        runs, left, full = self.log.runs, self._left, self._full
        if not runs and self._search.has_start:
            return Step(0, 0, full)
        room = left + self._allowance
        # Many workers must not spend the whole budget before anything is known.
        running = sum(run.cost for run in runs if run.run_id not in self._results)
        if running > max(0, room) or not self._runs_left:
            return None
        costs, is_free = self._costs(), state.is_free.copy()
        # A new candidate needs room for a full run, so none comes past the budget.
        is_free[-1] &= left >= 1 and not self.log.exhausted and len(self._configs) < MAX_BUDGET
        if lacks_winner := not (state.reached[~state.is_out] == full).any():
            costs[:, :full][costs[:, :full] > room - 1] = np.inf  # That is kept for a full run.
        if (state.reached == full).any():  # The first is made even if a time proves too short.
            costs[costs > room] = np.inf
        if check := self._check(state, is_free, costs):
            return check
        share = max(0, left) / self._budget
        step = best_step(state.evidence, means, variances, state.reached, is_free, costs, share)
        if not step:
            return None
        start = int(state.reached[step.candidate, step.seed]) + 1
        is_extra = costs[start, step.level] > left or self.log.exhausted
        if is_extra and step.worth < _LEAST_WORTH and not lacks_winner:
            return None
        # A pause costs nothing, and what it shows may change the plan.
        pauses = self._continues and (start or not step.seed) and costs[start, start] < np.inf
        return step._replace(level=start) if pauses else step

    def _check(self, state: _State, is_free: np.ndarray, costs: np.ndarray) -> Step | None:
        """Run the first candidates short and then in full, however badly they begin.

        If only promising runs went on, little would show whether short ones mislead.
        """
        count = min(_CHECKS, int(self._budget / _CHECK_EVERY)) if self._left >= 1 else 0
        first = int(self._search.has_start)  # A start has no short runs.
        for candidate in first + np.flatnonzero(~state.is_out[first:])[:count]:
            start = state.reached[candidate, 0] + 1
            level = self._full if start and not self._continues else start
            if is_free[candidate, 0] and start <= self._full and costs[start, level] < np.inf:
                return Step(int(candidate), 0, int(level))
        return None

    def _costs(self) -> np.ndarray:
        """Return what it takes to get from each level, with none first, to each higher one."""
        starts = np.array([0, *self._shares])[:, None]
        return np.where(self._shares > starts, self._shares - starts * self._continues, np.inf)

    def _share(self, run: RunAssignment) -> float:
        return run.length / self._lengths[-1] if run.length else 1.0

    def _state(self, most: int | None = None) -> _State:
        """Read the results, or the first `most` of them."""
        runs, seeds = self.log.runs, self._spec.seeds
        for run in runs[len(self._slots) :]:
            level = self._lengths.index(run.length or self._lengths[-1])
            self._slots.append((run.candidate, seeds.index(run.seed), level))
        slots = np.array(self._slots, int).reshape(-1, 3)
        width = min(len(seeds), slots[:, 1].max(initial=0) + 2)
        shape = len(self._configs) + 1, width, len(self._lengths)
        done = [place for place, run in enumerate(runs) if run.run_id in self._results][:most]
        losses, (given, ended) = np.full(shape, np.nan), np.zeros((2, *shape), bool)
        given[*slots.T], ended[*slots[done].T] = True, True
        if scored := [place for place in done if place in self._curves]:
            ends, errors = np.array([self._curves[place] for place in scored]).swapaxes(0, 1)
            losses[*slots[scored].T] = ends[:, errors.sum(0).argmin()]
        if unscored := [place for place in done if place in self._unscored]:
            # They tie just behind the worst score of their length, as a target not yet reached is.
            worst = np.nan_to_num(np.fmax.reduce(losses, (0, 1)))[slots[unscored, 2]]
            losses[*slots[unscored].T] = worst + 1e-6 * (1 + np.abs(worst))
        is_out = (ended & np.isnan(losses)).any((1, 2)) | self._breaking(shape, scored + unscored)
        # A candidate's second seed waits for a result of the first.
        is_free = (given == ended).all(2) & (ended.any((1, 2)) & ~is_out)[:, None]
        is_free[-1, 0] = True
        evidence = Evidence(losses, self._shares, len(seeds) > 1)
        return _State(evidence, longest(given), is_free, is_out)

    def _breaking(self, shape: tuple[int, ...], places: list[int]) -> np.ndarray:
        """Return which candidates these runs show to break a requirement at full length."""
        found, excess = np.zeros(shape[0], bool), np.full((*shape, len(self.log.require)), np.nan)
        for place in places if self.log.require else ():
            result, slot = self._results[self.log.runs[place].run_id], self._slots[place]
            found[slot[0]] |= bool(result.broken) and slot[2] == self._full
            excess[slot] = result.excess
        for index, (_, relation, bound) in enumerate(self.log.require):
            each, sign = excess[..., index], 1 if relation.startswith("<") else -1
            found |= will_miss(each, sign * bound) & np.isnan(each[:, 0, -1])
        return found

    def _beliefs(self, state: _State) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each candidate's quality, and of a new one's."""
        evidence = state.evidence
        prior = np.array([[0], [1 - evidence.noise]])
        if surrogate := self._fitted():
            known = surrogate.priors(np.array(self._points))
            new = surrogate.outlook if self._search.sampler == "gp" else known[:, -_RECENT:].mean(1)
            prior = np.column_stack([known, new])
        variances = 1 / (1 / prior[1] + evidence.precisions)
        means = variances * (prior[0] / prior[1] + evidence.scores * evidence.precisions)
        return np.where(state.is_out, -np.inf, means), variances

    def _fitted(self) -> Surrogate | None:
        """Fit anew only at fixed costs, to the results up to there, so a resume changes nothing."""
        log = self.log
        costs = np.cumsum([run.cost for run in log.runs if run.run_id in self._results])
        if not len(marks := (_FITS * np.sqrt(costs[_FIRST_FIT - 1 :])).astype(int)):
            return None
        self._points += map(self._cube.point, log.candidates[len(self._points) :])
        if (refit := log.fits != marks[-1]) or not self._surrogate:
            count = _FIRST_FIT + int(marks.argmax())
            state, points = self._state(count), np.array(self._points)
            scores = np.where(state.is_out, _OUT_SCORE, state.evidence.scores)[:-1]
            precisions = np.where(state.is_out, 1, state.evidence.precisions)[:-1]
            self._surrogate = Surrogate(self._cube, points, scores, precisions, log.kernel, refit)
            log.kernel, log.fits = self._surrogate.kernel, int(marks[-1])
        return self._surrogate

    def _proposals(self, state: _State, means: np.ndarray) -> Iterator[Values]:
        if self._search.sampler == "gp" and (surrogate := self._fitted()):
            yield from (surrogate.proposal(self._proposer.next_seed()) for _ in range(_TRIES))
        is_known = (state.evidence.precisions > 0) & ~state.is_out
        standings = [
            Standing(-mean if known else None, out)
            for mean, known, out in zip(means, is_known, state.is_out, strict=True)
        ]
        yield from self._proposer.proposals(standings, self.log.candidates)

    def _leader(self, state: _State, means: np.ndarray) -> int | None:
        losses = state.evidence.losses[..., -1]
        return leader(np.where(state.is_out[:, None], np.nan, losses), means)
