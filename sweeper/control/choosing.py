"""Choose the runs that a correction is about, and the descendants that it reaches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.record import RunRecord, Sweep, as_frame, describe, stages, variants
from analysis.record.parquet import described
from analysis.record.results import assemble, tables_of
from analysis.record.runs import full_id
from analysis.record.stages import Lineage
from analysis.selection.where import Where, apply_where, parse_where
from sweeper_common.errors import InputError


@dataclass(frozen=True)
class Choice:
    """The runs that meet all that is given: `where`, one of the ids in `run`, and `stale`."""

    where: Where = None
    run: str | Sequence[str] | None = None
    stale: bool = False

    def require(self, flags: str) -> None:
        """Raise `InputError` if nothing is given, which would choose every run."""
        if not (self.where or self.run or self.stale):
            raise InputError(f"say which runs, with {flags}")

    def of(self, runs: pd.DataFrame, absent: str, stale: Collection[str] = ()) -> pd.DataFrame:
        """Return the chosen rows. Raises `InputError` if a condition or an id matches none.

        Unlike in a table, a run that lacks a parameter meets no condition on it.
        """
        prefixes = [self.run] if isinstance(self.run, str) else self.run or ()
        named = {full_id(prefix, runs["run_id"], absent) for prefix in prefixes}
        runs = apply_where(runs, parse_where(runs, self.where), [], {})
        runs = runs[runs["run_id"].isin(named)] if named else runs
        return runs[runs["run_id"].isin(stale)] if self.stale else runs


def set_aside(folder: Sweep) -> pd.DataFrame:
    """Return a row for each version of a run that could be restored, oldest first.

    `dropped_to`, `dropped_at` and `dropped_because` describe its entry under `dropped/`.
    Raises `InputError` if there is none.
    """
    live = folder.results_table().select(["run_id", "finished_at"]).to_pydict().values()
    in_place, entries, notes = set(zip(*live, strict=True)), [], folder.ledger().entries

    def records() -> Iterator[RunRecord]:
        for entry, run in folder.dropped_runs():
            if (run.run_id, run.finished_at) not in in_place:
                entries.append(entry)
                needed.extend(run.parents)
                yield run
        for run_id in needed:  # Their ancestors' rows give them their inherited columns.
            if run_id not in read and "/" not in run_id and (parent := folder.read_run(run_id)):
                needed.extend(parent.parents)
                yield parent
            read.add(run_id)

    needed, read = list[str](), set[str]()
    rows, exact = tables_of(records())
    table, manifest = variants.labelled(assemble(rows, exact), folder), folder.manifest()
    if manifest["stages"]:
        table = described(table, describe(table)["roles"], manifest)
        table = stages.joined(table, folder, exact)[: len(entries)]
    if not entries:
        raise InputError(f"{folder} has no run that was set aside")
    return as_frame(table, folder).assign(
        dropped_to=entries,
        dropped_at=[notes[entry]["at"] for entry in entries],
        dropped_because=[notes[entry]["reason"] for entry in entries],
    )


def with_descendants(folder: Sweep, rows: pd.DataFrame) -> pd.DataFrame:
    """Return these rows, and those of the finished runs that descend from them."""
    if not folder.manifest()["stages"]:
        return rows
    runs, run_ids, results = _lineages(folder), set(rows["run_id"]), folder.results_frame()
    unversioned = {i: Lineage("", dict.fromkeys(run.parents, "")) for i, run in runs.items()}
    return results[results["run_id"].isin(run_ids.union(stages.orphans(unversioned, run_ids)))]


def restored_with_descendants(folder: Sweep, chosen: Mapping[str, str]) -> dict[str, str | None]:
    """Return the entry that each run is to come back from, or None if it has to be set aside.

    Raises `InputError` if one of the `chosen` runs would come back without its parent.
    """
    runs, entries = _lineages(folder), dict(chosen)
    aside = {(entry, r.run_id): Lineage(r.version, r.parents) for entry, r in folder.dropped_runs()}
    runs |= {run_id: aside[entry, run_id] for run_id, entry in chosen.items()}

    def has_parents(run: Lineage) -> bool:
        own = {parent: version for parent, version in run.parents.items() if "/" not in parent}
        return all(p in runs and version in ("", runs[p].version) for p, version in own.items())

    while found := {
        run_id: entry
        for (entry, run_id), run in aside.items()
        if run_id not in entries and entry in map(entries.get, run.parents) and has_parents(run)
    }:
        entries |= found
        runs |= {run_id: aside[entry, run_id] for run_id, entry in found.items()}
    for run_id in chosen:
        if not has_parents(runs[run_id]):
            parents = " ".join(runs[run_id].parents)
            raise InputError(
                f"the parent that {run_id} was made from is set aside: restore that, with "
                f"--run {parents}, and its children come back too"
            )
    return {**entries, **dict.fromkeys(stages.orphans(runs))}


def _lineages(folder: Sweep) -> dict[str, Lineage]:
    results = folder.snapshot()
    return stages.lineages(results.table, results.exact)
