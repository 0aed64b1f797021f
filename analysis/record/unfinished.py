"""What a folder holds of a run that has no result yet: a note of its values, and its curves."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from analysis.record import columns, parquet
from analysis.record.runs import FIXED_COLUMNS, parameter_columns

_KEYS = ("run_id", "trainable", "seed", "phase")


@dataclass
class BegunRun:
    """The values and the code behind a run's checkpoints and files, until the run succeeds."""

    run_id: str
    trainable: str
    params: dict[str, Any]
    code_files: str
    parents: dict[str, str] = field(default_factory=dict)


@dataclass
class UnfinishedRun:
    """A run's thinned `curves`, as pairs of a step and a value. They are only for watching."""

    run_id: str
    trainable: str
    seed: int
    phase: str
    params: dict[str, Any]
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


def table_of(runs: list[UnfinishedRun], manifest: dict[str, Any]) -> pa.Table:
    """Return a row for each kept step of these runs, with their parameters."""
    owners, numbers, steps = [], [], []
    for index, run in enumerate(runs):
        rows: dict[int, columns.Row] = {}
        for name, points in run.curves.items():
            for step, value in points:
                rows.setdefault(step, {})[name] = value
        owners += [index] * len(rows)
        numbers += sorted(rows)
        steps += [rows[step] for step in sorted(rows)]
    parameters = columns.from_parameters([parameter_columns(run.params) for run in runs])
    per_run = {n: pa.array([vars(run)[n] for run in runs], FIXED_COLUMNS[n][1]) for n in _KEYS}
    per_run |= parameters
    table = {name: values.take(pa.array(owners, pa.int64())) for name, values in per_run.items()}
    table["step"] = pa.array(numbers, pa.int64())
    table |= {name: v for name, v in columns.from_metrics(steps).items() if name not in table}
    roles = dict.fromkeys(table, "metric") | dict.fromkeys(parameters, "parameter")
    roles |= {name: FIXED_COLUMNS[name][0] for name in _KEYS} | {"step": "key"}
    return parquet.described(pa.table(table), roles, manifest)
