"""Which run a new one can go on from, by what its trainable declares.

A donor has the same seed, parents, code and parameters, apart from those in `evaluation_only` and
a `length` that is no greater. The new run then has the numbers of a run from scratch.

The rows of a function or a command have to be joined to its donor's. That takes a run about three
times as long, or a score that it reports once as it ends looks like one that comes at intervals.
"""

import json
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

from analysis.record import Sweep
from analysis.record.folder import WEIGHTS, state_file, weights_file
from search_spaces.identity import exact
from sweeper.planning.plan import Plan
from sweeper.planning.run_ids import scoped
from sweeper.project.staleness import Staleness
from sweeper.runs import Run

_LEAST_GROWTH = 2.8  # It allows for the rounding of a search's lengths.


class _Donor(NamedTuple):
    run_id: str
    length: float
    has_state: bool


class Donors:
    """Knows the folder's finished runs, and each run that it has been shown since."""

    def __init__(self, plan: Plan, folder: Sweep) -> None:
        self._plan, self._folder = plan, folder
        self._stages = plan.by_stage

    def assign(self, runs: list[Run], unfinished: Collection[str]) -> list[Run]:
        """Return the runs, each with its best donor. That may be one of them, or `unfinished`."""
        able = [run for run in runs if self._declares(run.trainable) and not run.evaluation]
        donors, waiting = {}, {*unfinished, *(run.run_id for run in able)} if able else set()
        for run in sorted(able, key=lambda run: self._length(run.trainable, run.params)):
            spec, length = self._stages[run.stage].spec, self._length(run.trainable, run.params)
            key = self._key(run.trainable, run.params, run.seed, list(run.versions))
            alike = self._alike.setdefault(key, [])
            is_class = isinstance(self._plan.targets[run.trainable], str | type)
            usable = [
                donor
                for donor in alike
                if donor.length * (1 if is_class else _LEAST_GROWTH) <= length
                and (donor.has_state or (donor.length == length and spec.keep != "checkpoint"))
                and (spec.stack == 1 or donor.run_id not in waiting)  # A stack is quicker.
            ]
            # A run that may be pruned needs all its steps judged, and one that is redone is redone.
            if usable and not run.cutoffs and run.run_id not in self._set_aside:
                donors[run.run_id] = max(usable, key=lambda donor: donor.length).run_id
            if spec.keep != "nothing":
                alike.append(_Donor(run.run_id, length, spec.keep == "checkpoint" or run.short))
        return [run._replace(donor=donors.get(run.run_id)) for run in runs] if donors else runs

    def _declares(self, trainable: str) -> bool:
        found = self._plan.declarations.get(trainable)
        return bool(found and (found.length or found.evaluation_only))

    def _length(self, trainable: str, params: dict[str, Any]) -> float:
        length = params.get(self._plan.declarations[trainable].length or "")
        return length if isinstance(length, int | float) else 0

    def _key(self, trainable: str, params: dict[str, Any], seed: int, parents: list[str]) -> str:
        """A parameter at its default is left out, since an older run may not have had it."""
        found = self._plan.declarations[trainable]
        free = {
            *found.evaluation_only,
            *([found.length] if self._length(trainable, params) else ()),
        }
        fixed = {
            name: value
            for name, value in params.items()
            if not {name, name.partition(".")[0]} & free
            and not (name in found.defaults and exact(value) == exact(found.defaults[name]))
        }
        return exact([scoped(trainable, parents), fixed, seed])

    @cached_property
    def _alike(self) -> dict[str, list[_Donor]]:
        folder, results = self._folder, self._folder.snapshot()
        kept = {f"{WEIGHTS}/{name}" for name in folder.names(WEIGHTS)}
        today = Staleness(folder, results.manifest, self._plan.project.folder, self._plan.code)
        stale, found = today.of(results.table), dict[str, list[_Donor]]()
        stored = {row["run_id"]: row for row in results.exact.to_pylist()}
        for row in results.table.select(["run_id", "trainable", "seed", "status"]).to_pylist():
            run_id, trainable = row["run_id"], row["trainable"]
            has_state = state_file(run_id) in kept or row["status"] == "pruned"  # Or its folder.
            is_sound = row["status"] in ("completed", "pruned") and run_id not in stale
            if (
                is_sound
                and self._declares(trainable)
                and (has_state or weights_file(run_id) in kept)
            ):
                params = json.loads(stored[run_id]["params"])
                _, parents = json.loads(stored[run_id]["lineage"] or "[null, {}]")
                donor = _Donor(run_id, self._length(trainable, params), has_state)
                found.setdefault(self._key(trainable, params, row["seed"], parents), []).append(
                    donor
                )
        return found

    @cached_property
    def _set_aside(self) -> set[str]:
        return set(self._folder.set_aside_ids())
