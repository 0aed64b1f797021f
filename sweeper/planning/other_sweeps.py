"""A finished sweep as the parents of a stage. Its folder is only ever read."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from analysis.record import Sweep, describe, is_sweep, parameter_of, stages
from search_spaces import Spec
from search_spaces.identity import exact
from sweeper.planning.families import Family, Line
from sweeper_common.errors import InputError, suggestion


@dataclass
class OtherSweep:
    """The runs of a sweep at the time of planning. `written` leads there from the spec's folder."""

    name: str
    folder: Sweep
    written: str
    table: pa.Table  # The runs that can be parents. A search's own runs cannot.
    lineages: dict[str, stages.Lineage]  # By reference.

    @classmethod
    def read(cls, spec: Spec, name: str) -> "OtherSweep":
        """Return the sweep that a stage needs under this name. Raises `SpecError`."""
        need, error = spec.needs[name], spec.origin.error
        try:
            folder = _find(str(need.folder), spec.folder)
            table, exact_values = folder.results_table(), folder.snapshot().exact
        except InputError as problem:
            raise error(("needs", name), str(problem)) from None
        lineages = {f"{name}/{i}": each for i, each in stages.lineages(table, exact_values).items()}
        is_parent = [phase != "search" for phase in table["phase"].to_pylist()]
        own = [n for n, stage in describe(table)["stages"].items() if not stage.get("folder")]
        if need.stage and need.stage not in own:
            hint = suggestion(need.stage, own) if own else ""
            raise error(("needs", name, "stage"), f"{folder} has no stage {need.stage}{hint}")
        if own:
            pairs = zip(is_parent, table[stages.STAGE].to_pylist(), strict=True)
            is_parent = [kept and stage == (need.stage or own[-1]) for kept, stage in pairs]
        if not any(is_parent):
            raise error(("needs", name), f"{folder} has no finished run to be a parent")
        written = os.path.relpath(folder.local, spec.folder) if folder.local else str(folder)
        return cls(name, folder, written, table.filter(pa.array(is_parent)), lineages)

    @cached_property
    def families(self) -> list[Family]:
        """A family for each of its configurations."""
        about, name = describe(self.table), self.name
        above = set(about.get("inherited", ()))
        parameters = [n for n, role in about["roles"].items() if role == "parameter"]
        parameters = [n for n in parameters if n != stages.STAGE or n not in above]
        levels = [stage for stage in about["stages"] if f"{stage}.seed" in above]
        found: dict[str, Family] = {}
        for row in self.table.select(["run_id", "trainable", "seed", *parameters]).to_pylist():
            reference, seed = f"{name}/{row.pop('run_id')}", row.pop("seed")
            seeds = {stage: row.pop(f"{stage}.seed") for stage in levels}
            values = {
                column if column in above else f"{name}.{parameter_of(column)}": value
                for column, value in row.items()
                if value is not None
            }
            family = found.setdefault(key := exact(values), Family({name: key}, values, []))
            seeds = {stage: own for stage, own in seeds.items() if own is not None}
            family.lines.append(Line(seeds=seeds, listed=seeds).child(name, reference, seed, seed))
        return list(found.values())


def _find(written: str, project: Path) -> Sweep:
    """A relative path starts at the spec's folder, or else here, where `sweeps/` is made."""
    path = os.path.expanduser(written)
    places = [written] if "://" in written else [str(project / path), os.path.abspath(path)]
    if not (found := next(filter(is_sweep, places), None)):
        raise InputError(f"there is no sweep folder at {' or '.join(dict.fromkeys(places))}")
    return Sweep(found)
