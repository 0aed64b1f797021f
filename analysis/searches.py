"""What a search found: its winners, its progress, and which parameters mattered."""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from analysis.errors import AnalysisError, check_probability, listing
from analysis.inference.results import About, result
from analysis.labels import Labels
from analysis.record import Sweep, code
from analysis.record.columns import Row
from analysis.record.folder import Location
from analysis.record.search_log import SearchLog, cell_keys, is_inside
from analysis.stats import fixed
from analysis.stats.studies import OptunaSpace, new_study
from analysis.text import ABSENCES, describe, percent, plural

_MIN_FOR_IMPORTANCES = 10
_TPE_STARTUP = 10  # So many of its first proposals are random.


@dataclass(frozen=True)
class Search:
    """The search of one grid cell, with its finished runs."""

    log: SearchLog
    keys: Row  # what tells it from the other cells
    rows: dict[str, Row]  # the sweep's finished runs, by id
    dropped: set[str]  # the ids of the runs that were set aside

    @property
    def name(self) -> str:
        """The cell's keys as text, or else its trainable."""
        return describe(self.keys) or self.log.trainable

    @property
    def lost(self) -> int:
        """How many runs the search learnt from that the folder no longer has."""
        gone = [t.run_id for t in self.log.runs if t.run_id not in self.rows]
        # A search that is still going also lacks the runs that have not finished yet.
        return len(self.dropped.intersection(gone) if self.log.to_come else gone)

    @cached_property
    def _full_runs(self) -> dict[int | None, list[Row]]:
        found: dict[int | None, list[Row]] = {}
        for run in self.log.runs:
            if run.run_id in self.rows and not run.length:
                found.setdefault(run.candidate, []).append(self.rows[run.run_id])
        return found

    def runs_of(self, candidate: int | None) -> list[Row]:
        """Return a candidate's finished runs of full length."""
        return self._full_runs.get(candidate, [])

    def values(self, rows: list[Row]) -> list[float]:
        """Return the objective of those of these runs that completed."""
        found = (row.get(self.log.objective) for row in rows if row["status"] == "completed")
        return [float(value) for value in found if isinstance(value, int | float)]

    def blind_scores(self) -> list[float]:
        """Return the first seed's score of each candidate that was drawn at random.

        Higher is better, and a run that did not count has −inf. With short or pruned runs there
        are none, since only the promising candidates then have a final score.
        """
        log, found = self.log, []
        if any(run.length or run.cutoffs for run in log.runs):
            return []
        first = any("start" in extent for extent in log.space.values())
        last = len(log.candidates) if log.sampler in ("random", "qmc") else _TPE_STARTUP
        for rows in filter(None, map(self.runs_of, range(first, last))):
            counts = (values := self.values(rows[:1])) and not log.broken(rows[0])
            found.append(self.sign * values[0] if counts else -math.inf)
        return found

    def leaders(self) -> Iterator[tuple[int | None, list[float]]]:
        """Yield after each run the best candidate so far and its scores, by the present results.

        Two candidates are compared on the seeds that they share.
        """
        scores, out, leader = dict[int | None, dict[int, float]](), set[int](), None

        def is_ahead(candidate: int | None) -> bool:
            own, best = scores[candidate], scores.get(leader, {})
            return not best or self.sign * sum(own[s] - best[s] for s in own if s in best) > 0

        for run in self.log.runs:
            row, candidate = self.rows.get(run.run_id), run.candidate
            if row and candidate not in out and not (run.length and row["status"] == "pruned"):
                values = self.values([row])
                if values and math.isfinite(values[0]) and not self.log.broken(row):
                    scores.setdefault(candidate, {})[run.seed] = values[0]
                else:
                    out.add(candidate)
                    scores.pop(candidate, None)
                rivals = scores.keys() & {candidate}
                if candidate == leader:  # It may have lost its lead.
                    rivals, leader = set(scores), None
                for rival in sorted(rivals, key=lambda each: -len(scores[each])):
                    leader = rival if is_ahead(rival) else leader
            yield leader, list(scores.get(leader, {}).values())

    @property
    def sign(self) -> int:
        """The factor that makes higher values of the objective better."""
        return 1 if self.log.direction == "max" else -1

    def fresh(self, run_ids: list[str]) -> list[Row]:
        """Return the rows of these runs on fresh seeds, whether they have finished or not."""
        return [self.rows.get(run_id, {"status": "missing"}) for run_id in run_ids]

    def winner(self, level: float) -> Row:
        """Return the numbers of this search's row in `winners`."""
        log, confirming = self.log, self.fresh(self.log.confirming)
        searched = self.values([r for r in self.runs_of(log.winner) if r["seed"] in log.seeds])
        confirmed = [self.values([row]) for row in confirming]
        n, mean, half = self._interval(confirmed, level)
        estimate = fmean(searched) if searched else math.nan
        found = {
            "candidates": len(log.candidates),
            "runs": len(log.runs),
            "search_n": len(searched),
            "search_mean": estimate,
            "n": n,
            "mean": mean,
            "ci_low": mean - half,
            "ci_high": mean + half,
            "gap": self.sign * (estimate - mean),
        }
        if log.baseline:
            started = [self.values([row]) for row in self.fresh(log.baseline)]
            pairs = zip(confirmed, started, strict=True)
            gains = [[self.sign * (a[0] - b[0])] if a and b else [] for a, b in pairs]
            is_void = self._breakdowns or self._edited([*log.confirming, *log.baseline])
            _, gain, half = self._interval([] if is_void else gains, level)
            found["start_mean"] = self._interval(started, level)[1]
            found |= {"gain": gain, "gain_low": gain - half, "gain_high": gain + half}
        absent = {name: sum(row["status"] == name for row in confirming) for name in ABSENCES}
        return found | absent | {"metric": log.objective}

    @property
    def _breakdowns(self) -> int:
        """On how many fresh seeds the winner failed or diverged, while the start completed."""
        pairs = zip(self.fresh(self.log.confirming), self.fresh(self.log.baseline), strict=False)
        lost = ("failed", "diverged")
        return sum(a["status"] in lost and b["status"] == "completed" for a, b in pairs)

    def _edited(self, run_ids: list[str]) -> list[str]:
        """Return the files that these runs had in different versions."""
        return code.differing({row.get("code_files") or "" for row in self.fresh(run_ids)})

    def remarks(self) -> Iterator[str]:
        """Yield what the winner's numbers do not show."""
        log, where = self.log, f" with {self.name}" if self.keys else ""
        for edge in log.edges() if log.confirming else ():
            yield f"A wider range may do better{where}: {edge}."
        done = [row for row in self.fresh(log.confirming) if row["status"] == "completed"]
        for text, count in Counter(text for row in done for text in log.broken(row)).items():
            yield f"The winner{where} breaks {text} in {count} of {len(done)} runs on fresh seeds."
        if self._breakdowns:
            seeds = plural(self._breakdowns, "fresh seed")
            yield f"The winner{where} broke down on {seeds}, unlike the start: it has no gain."
        if files := self._edited(log.run_ids()):
            is_void = log.baseline and self._edited([*log.confirming, *log.baseline])
            yield (
                f"The search{where} ran different versions of {listing(files, 3)}"
                f"{', so it has no gain' if is_void else ''}: `sweeper rerun --stale` chooses anew."
            )
        rows = zip(log.runs, self.fresh(log.run_ids()), strict=False)
        if failed := len({run.candidate for run, row in rows if row["status"] == "failed"}):
            yield (
                f"A failed run put out {failed} of {plural(len(log.candidates), 'candidate')}"
                f"{where}: `sweeper resume --retry-failed` lets them back in."
            )
        if not (log.confirming or log.to_come):
            yield f"There is no winner{where}: every candidate is out."
        elif log.rule == "race" and log.runs and log.confirming:
            *_, (leader, scores) = self.leaders()
            if leader not in (None, log.winner) and len(scores) < len(self.runs_of(log.winner)):
                yield (
                    f"The budget ended while {describe(log.candidates[leader or 0])} led the winner"
                    f"{where} on {plural(len(scores), 'seed')}: raise it to go on."
                )
        for who, run_ids in {"winner": log.confirming, "start": log.baseline}.items():
            if never := sum(map(math.isinf, self.values(self.fresh(run_ids)))):
                seeds = plural(never, "fresh seed")
                yield f"The {who}{where} has an infinite {log.objective} on {seeds}."
        start = self.fresh(log.baseline)
        if lost := len(start) - len(self.values(start)):
            yield f"The start{where} lacks {plural(lost, 'fresh seed')}, which gain leaves out."
        for text in {text: 0 for row in start if self.values([row]) for text in log.broken(row)}:
            yield f"The start{where} breaks {text}."

    def _interval(self, values: list[list[float]], level: float) -> tuple[int, float, float]:
        """Return n, the mean and the half width, from each fresh run's one value or none."""
        if len(parents := set(self.log.parent_seeds)) > 1:  # A parent's children count as one.
            rows = list(zip(itertools.cycle(self.log.parent_seeds), values))
            values = [[v for own, each in rows if own == seed for v in each] for seed in parents]
        means = np.array([fmean(each) for each in values if each], float)
        with np.errstate(invalid="ignore"):  # A time to a target may be infinite.
            (mean,), std = fixed.moments(means, n := np.array([len(means)]))
        return len(means), mean, fixed.t_half_width(std, n, level)[0]

    def _trials(self, first_seed_only: bool) -> list[FrozenTrial]:
        """Return an Optuna trial for each candidate in the ranges that has a finished full run."""
        space, trials = OptunaSpace(self.log.space), []
        for index, values in enumerate(self.log.candidates):
            rows = self.runs_of(index)[: 1 if first_seed_only else None]
            found, state, value = self.values(rows), TrialState.FAIL, None
            if not (rows and all(is_inside(self.log.space[n], v) for n, v in values.items())):
                continue
            if len(found) == len(rows):
                state, value = TrialState.COMPLETE, fmean(found)
            elif rows[-1]["status"] == "pruned":
                state = TrialState.PRUNED
            about = {"seeds": len(rows), "run_ids": [row["run_id"] for row in rows]}
            about |= {"winner": index == self.log.winner}
            trial = space.trial(values, state, value=value, user_attrs=about)
            ended = [row["finished_at"].astimezone() for row in rows]
            started = ended[0] - timedelta(seconds=rows[0]["duration"])
            trial.datetime_start = started.replace(tzinfo=None)
            trial.datetime_complete = max(ended).replace(tzinfo=None)
            trials.append(trial)
        return trials

    def study(self, first_seed_only: bool = False, **options: Any) -> optuna.Study:
        """Return the trials as a study. `options` go to `optuna.create_study`."""
        direction = f"{self.log.direction}imize"
        return new_study(self._trials(first_seed_only), direction=direction, **options)


def read_searches(source: Location) -> list[Search]:
    """Return the searches in a sweep folder. Raises `AnalysisError` if there are none."""
    folder = Sweep(source)
    logs = folder.searches()
    if not logs:
        raise AnalysisError(f"{source} holds no search; for the best of a grid, use `select`")
    table = folder.results_table()
    wanted = {"run_id", "seed", "status", "finished_at", "duration", "code_files"}
    wanted |= {log.objective for log in logs}
    wanted |= {name for log in logs for name, _, _ in log.require}
    rows = table.select([name for name in table.schema.names if name in wanted]).to_pylist()
    by_id = {row["run_id"]: row for row in rows}
    for row in rows:
        row["status"] = "failed" if row["status"] == "blocked" else row["status"]
    dropped = set(folder.set_aside_ids())
    for log in (log for log in logs if log.at_best):
        for run in folder.read_runs({i: "" for i in log.run_ids() if i in by_id}):
            status, metrics = log.outcome(run)
            by_id[run.run_id] |= {
                name: metrics[name] for name, *_ in log.require if name in metrics
            }
            by_id[run.run_id] |= {"status": status, log.objective: metrics.get(log.objective)}
    cells = zip(logs, cell_keys(logs), strict=True)
    return [Search(log, keys, by_id, dropped) for log, keys in cells]


def folder_labels(source: Location, labels: Mapping[str, str] | None) -> Labels:
    """Return a sweep folder's labels, with `labels` over them."""
    return Labels({**Sweep(source).manifest()["labels"], **(labels or {})})


def _result(keys: list[Row], numbers: list[Row], caption: str, labels: Labels) -> pd.DataFrame:
    named = pd.DataFrame(keys, range(len(keys)))
    return result(None, named, pd.DataFrame(numbers), [caption], about=About(labels=labels))


def winners(
    source: Location, *, level: float = 0.95, labels: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return a row for each search's best candidate, with its tuned values and its objective.

    The objective is given for the search's seeds, and for fresh seeds with an interval at `level`.
    `source` is a sweep folder, and `labels` rename what it holds. Raises `AnalysisError` if it
    holds no search.
    """
    check_probability("level", level)
    cells, named = read_searches(source), folder_labels(source, labels)
    tuned = [{} if c.log.winner is None else c.log.candidates[c.log.winner] for c in cells]
    has_parents = any(len(set(cell.log.parent_seeds)) > 1 for cell in cells)
    fresh = "fresh seeds under the same n parents" if has_parents else "n fresh seeds"
    caption = (
        f"{named.names(dict.fromkeys(cell.log.objective for cell in cells))} of each winner. "
        f"search_mean: on the seeds that chose it. mean: on {fresh}, with its "
        f"{percent(level)} Student-t interval. gap: by how much that is worse."
    )
    if steps := [cell.log.at_best[0] for cell in cells if cell.log.at_best]:
        caption += f" Each run is taken at its step with the best {named.name(steps[0])}."
    if any(cell.log.baseline for cell in cells):
        caption += " gain: by how much the winner beats the start on those seeds, paired."
    caption += "".join(f" {remark}" for cell in cells for remark in cell.remarks())
    if unfinished := sum(bool(cell.log.to_come) for cell in cells):
        caption += (
            f" {unfinished} of {len(cells)} searches have not ended: these are leaders so far."
        )
    if lost := sum(cell.lost for cell in cells):
        caption += (
            f" The search learnt from {plural(lost, 'run')} that the folder no longer has; "
            "`sweeper resume` runs these again, and chooses the winners anew."
        )
    keys = [cell.keys | values for cell, values in zip(cells, tuned, strict=True)]
    return _result(keys, [cell.winner(level) for cell in cells], caption, named)


def method(source: Location, labels: Labels) -> str:
    """Return a sentence on how a folder's parameters were tuned. Raises as `winners` does."""
    logs = [search.log for search in read_searches(source)]
    tuned = labels.names(dict.fromkeys(name for log in logs for name in log.space))
    goal = labels.names(dict.fromkeys(log.objective for log in logs))
    most = max(sum(run.cost for run in log.runs) for log in logs)
    budget = plural(math.ceil(most - 1e-6), "run")
    how = "racing candidates"
    if any(run.length for log in logs for run in log.runs):
        budget, how = f"the cost of {budget} of full length", "screening candidates in shorter runs"
    return (
        f"We tuned {tuned or 'nothing'} for {goal} in {plural(len(logs), 'setting')}, with up to "
        f"{budget} each, {how} on up to "
        f"{plural(max(len(log.seeds) for log in logs), 'seed')}; each winner was run again on "
        f"{plural(max(len(log.confirming) for log in logs), 'fresh seed')}."
    )


def importances(source: Location, *, labels: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return each tuned parameter's share in the variance of the objective, by fANOVA.

    The arguments are those of `winners`. Raises `AnalysisError` if no search has ten completed
    candidates.
    """
    keys, numbers = [], []
    for cell in read_searches(source):
        study = cell.study(first_seed_only=True)
        if len(study.get_trials(False, [TrialState.COMPLETE])) < _MIN_FOR_IMPORTANCES:
            continue
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=32, seed=0)
            shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
        keys += [cell.keys] * len(shares)
        numbers += [{"parameter": name, "importance": share} for name, share in shares.items()]
    if not numbers:
        raise AnalysisError(
            f"importances need {_MIN_FOR_IMPORTANCES} completed candidates in a cell"
        )
    caption = "fANOVA on each candidate's first seed. Shares add up to 1 in a cell, and are rough."
    return _result(keys, numbers, caption, folder_labels(source, labels))


def optuna_studies(source: Location, storage: str | None = None) -> list[optuna.Study]:
    """Return an Optuna study for each search, whose trials are the candidates' means over seeds.

    `source` is a sweep folder, and `storage` a database URL to write the studies to. Raises
    `AnalysisError` if the folder holds no search.
    """
    studies = []
    for cell in read_searches(source):
        if cell.log.space:
            name = f"{cell.name} ({cell.log.search_id[:6]})"
            studies.append(cell.study(storage=storage, study_name=name))
            studies[-1].set_user_attr("objective", cell.log.objective)
    return studies
