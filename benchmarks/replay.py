"""Sweeper's own search on curves that are at hand, with no folder and no workers."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from analysis.record import RunRecord
from analysis.record.search_log import SearchLog
from search_spaces import load_spec
from search_spaces.grid import expand
from sweeper.planning.plan import Plan
from sweeper.sources.search.cell import CellSearch, new_log
from sweeper.sources.search.source import RULES
from trainables.declaration import Declaration

Curve = Callable[[dict[str, Any], int], list[float]]  # Of a run's parameters and its seed.


class _Pausing:
    length: ClassVar = "steps"


def new_search(block: dict[str, Any], seeds: int, continues: bool = True) -> CellSearch:
    """Return the search of a `search` block, for a trainable that may go on from shorter runs."""
    spec = load_spec({"trainable": "replay", "seeds": seeds, "search": block})
    declarations = {"replay": Declaration(_Pausing if continues else object)}
    (cell,) = expand(spec, declarations)
    plan = Plan(spec, None, {}, {}, declarations, [cell], None)
    log = new_log(spec.search, cell)
    return RULES[log.rule](plan, cell, log)


def records(search: CellSearch, curve: Curve, continues: bool = True) -> Iterator[RunRecord]:
    """Make the search's runs one at a time, and yield the record of each."""
    earlier: dict[tuple[int, int], str] = {}
    while (runs := search.decide()) and search.winner is None:
        (run,), assignment = runs, search.log.runs[-1]
        scores = curve(run.params, run.seed)[: run.params.get("steps")]
        history = [{search.log.objective: score} for score in scores]
        status = "pruned" if run.short else "completed"
        record = RunRecord(run.run_id, "replay", run.seed, status, run.params, history[-1], history)
        if continues and (assignment.candidate, run.seed) in earlier:
            record.provenance["continued_from"] = earlier[assignment.candidate, run.seed]
        earlier[assignment.candidate, run.seed] = run.run_id
        search.on_result(record)
        yield record


def searched(block: dict[str, Any], seeds: int, curve: Curve, continues: bool = True) -> SearchLog:
    """Run a whole search, and return its log."""
    search = new_search(block, seeds, continues)
    for _ in records(search, curve, continues):
        pass
    return search.log
