"""What the record holds of stages: each run's stage and parents, and the columns that it inherits.

A run file names its parents by reference: an id, or `NAME/ID` for a run of another sweep, whose
rows are copied to `parents/NAME.parquet`. A stage's name is a label in `stages.json` and no part
of an id, so a rename repeats no run. Inherited columns are joined anew for each table.
"""

import functools
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from analysis.record import columns, parquet
from analysis.record.folder import PARENTS, STAGES, Folder
from analysis.record.runs import parameter_of, time_text

STAGE = "stage"
_OF_A_RUN = {"seed": "parameter", "run_id": "provenance", "code_files": "provenance"}


class Lineage(NamedTuple):
    """Which version of a run this is, and which version of each parent it was made from."""

    version: str
    parents: dict[str, str]


class _Ancestor(NamedTuple):
    reference: str
    runs: int = 1  # Above 1, it is the first of so many runs of a configuration.


def is_staged(manifest: dict[str, Any]) -> bool:
    """Tell whether a folder's latest spec has stages."""
    return bool(manifest["spec"].get("stages") or manifest["spec"].get("needs"))


def read(folder: Folder) -> dict[str, str]:
    """Return the stage of each run that has one, by id."""
    stored = folder.read_json(STAGES) or {"runs": {}}
    return {run_id: name for name, run_ids in stored["runs"].items() for run_id in run_ids}


def to_come(folder: Folder) -> int:
    """Return the most runs that the stages' searches, and their children, have yet to ask for."""
    return int((folder.read_json(STAGES) or {}).get("to_come", 0))


def write(folder: Folder, names: Mapping[str, str], runs_to_come: int) -> None:
    """Store the stages of these runs. Other runs keep theirs."""
    by_name: dict[str, list[str]] = {}
    for run_id, name in (read(folder) | dict(names)).items():
        by_name.setdefault(name, []).append(run_id)
    folder.write_json(STAGES, {"runs": by_name, "to_come": runs_to_come})


def write_parents(folder: Folder, name: str, table: pa.Table) -> None:
    """Keep the results of another sweep, so that this folder can be analysed without it."""
    parquet.write(folder, f"{PARENTS}/{name}.parquet", table)


def stage_of(reference: str, names: Mapping[str, str]) -> str:
    """Return the stage of a parent, given the `names` that `read` returns."""
    return reference.rpartition("/")[0] or names.get(reference, "")


def lineages(table: pa.Table, exact: pa.Table) -> dict[str, Lineage]:
    """Return the lineage of each run of the results, by id."""
    stored, found = _stored(exact), {}
    for run_id, time in columns.rows_of(table, "run_id", "finished_at"):
        trained_at, parents = stored.get(run_id, (None, {}))
        found[run_id] = Lineage(trained_at or (time_text(time) if time else ""), parents)
    return found


def orphans(runs: Mapping[str, Lineage], gone: Collection[str] = ()) -> list[str]:
    """Return the runs that descend from one that is `gone`, or from another version of a run."""

    @functools.cache
    def is_orphan(run_id: str) -> bool:
        return any(
            parent in gone
            or (parent in runs and (version not in ("", runs[parent].version) or is_orphan(parent)))
            for parent, version in runs[run_id].parents.items()
        )

    return list(filter(is_orphan, runs))


def joined(
    table: pa.Table,
    folder: Folder,
    exact: pa.Table,
    finished: pa.Table | None = None,
    begun: Mapping[str, dict[str, str]] | None = None,
) -> pa.Table:
    """Return a described table with `stage`, and each ancestor's columns as `NAME.COLUMN`.

    The parents are in `table` too, unless it has runs that have only `begun`. Then they are in
    `finished`, and no metrics are joined.
    """
    about, names = parquet.describe(table), read(folder)
    parents = dict(begun or {}) | {i: found for i, (_, found) in _stored(exact).items()}
    run_ids = table["run_id"].to_pylist()

    @functools.cache
    def ancestors(references: tuple[str, ...]) -> dict[str, _Ancestor]:
        by_stage: dict[str, list[str]] = {}
        for reference in references:
            by_stage.setdefault(stage_of(reference, names), []).append(reference)
        found: dict[str, _Ancestor] = {}
        for stage, own in by_stage.items():
            above = [ancestors(tuple(parents.get(reference, ()))) for reference in own]
            for name, first in above[0].items():
                count = len({each.get(name) for each in above})
                found[name] = first._replace(runs=max(first.runs, count))
            found[stage] = _Ancestor(own[0], len(own))
        return found

    lines = [ancestors(tuple(parents.get(run_id, ()))) for run_id in run_ids]
    added = {STAGE: ("parameter", pa.array(map(names.get, run_ids), pa.string()))}
    for stage in dict.fromkeys([*about["stages"], *(name for line in lines for name in line)]):
        own = [line.get(stage) for line in lines]
        if not (first := next(filter(None, own), None)):
            continue
        source = table if finished is None else finished
        if "/" in first.reference:
            source = parquet.read(folder, f"{PARENTS}/{stage}.parquet")
        if source is not None:
            added |= _inherited(stage, source, own, about)
    if finished is not None:
        added = {name: each for name, each in added.items() if each[0] != "metric"}
    return _with_columns(table, about, added)


def _stored(exact: pa.Table) -> dict[str, tuple[str | None, dict[str, str]]]:
    parsed = functools.cache(json.loads)
    return {i: parsed(text) for i, text in columns.rows_of(exact, "run_id", "lineage") if text}


def _inherited(
    stage: str, source: pa.Table, ancestors: list[_Ancestor | None], about: dict[str, Any]
) -> dict[str, tuple[str, pa.Array]]:
    """Return the role and values of each column of one ancestor, and add what `about` lacks."""
    import pyarrow.compute as pc

    ids = pa.array([a and a.reference.rpartition("/")[2] for a in ancestors], pa.string())
    counts = pa.array([a.runs if a and a.runs > 1 else None for a in ancestors], pa.int64())
    rows = pc.index_in(ids, source["run_id"].combine_chunks())
    single = pc.if_else(pc.is_null(counts), rows, None)
    theirs = parquet.describe(source)
    above = [name for name in theirs.get("inherited", ()) if name != STAGE]  # In another sweep.
    roles = {name: theirs["roles"][name] for name in above} | {"trainable": "parameter"}
    roles |= {n: r for n, r in theirs["roles"].items() if r in ("parameter", "metric")} | _OF_A_RUN
    if "inherited" in theirs:
        del roles[STAGE]

    def renamed(name: str) -> str:
        return name if name in above else f"{stage}.{parameter_of(name)}"

    found = {f"{stage}.runs": ("parameter", counts)}
    for name, role in roles.items():
        is_shared = role == "parameter" and name.rpartition(".")[2] != "seed"
        found[renamed(name)] = role, source[name].take(rows if is_shared else single)
        if name in theirs.get("directions", ()):
            about["directions"].setdefault(renamed(name), theirs["directions"][name])
        if name in theirs.get("labels", ()):
            about["labels"].setdefault(renamed(name), f"{theirs['labels'][name]} ({stage})")
        if name in theirs.get("incomparable", ()):
            about["incomparable"][renamed(name)] = list(map(renamed, theirs["incomparable"][name]))
    about["labels"] = theirs.get("labels", {}) | about["labels"]
    return {name: each for name, each in found.items() if each[1].null_count < len(ancestors)}


def _with_columns(
    table: pa.Table, about: dict[str, Any], added: dict[str, tuple[str, pa.Array]]
) -> pa.Table:
    """Inherited parameters come before a run's own, and inherited metrics after them."""
    values, roles = {name: table[name] for name in table.schema.names}, about["roles"]
    new = {name: role for name, (role, _) in added.items() if name not in values}
    for name, (_, column) in added.items():
        if name in values:  # Runs of another stage, or of an earlier spec, have such a name.
            pairs = zip(column.to_pylist(), values[name].to_pylist(), strict=True)
            column = columns.column([own if joined is None else joined for joined, own in pairs])
        values[name] = column
    order = [
        *(n for n in (*roles, *new) if (roles | new)[n] not in ("parameter", "metric")),
        *(n for n in (*new, *roles) if (roles | new)[n] == "parameter"),
        *(n for n in (*roles, *new) if (roles | new)[n] == "metric"),
    ]
    about |= {"roles": {name: (roles | new)[name] for name in order}, "inherited": list(new)}
    return parquet.described(pa.table({name: values[name] for name in order}), **about)
