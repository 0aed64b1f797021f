"""The runs one by one, with the folder that each left its files in."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from analysis.inference.results import About
from analysis.options import Metrics, RunOptions, command
from analysis.record import Sweep, is_sweep
from analysis.record.folder import FILES
from analysis.record.runs import SOURCE_PATH
from analysis.run_table import RunTable
from analysis.schema import has_phases, varying
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source, read_table
from analysis.text import Caption, describe, plural


@command("runs", "A row for each run: id, parameters, metrics, status and folder.")
def runs(source: Source, metric: Metrics = None, **options: Unpack[RunOptions]) -> pd.DataFrame:
    """Return a row for each run: run_id, parameters, seed, metrics, status and folder.

    `folder` is null for a run that left no files. `render` shows only the parameters that vary,
    and by default the headline metrics; CSV has all. `options` are the `RunOptions`. Raises
    `AnalysisError` for an unknown name, or a condition that no run meets.
    """
    table = replace(read_table(source, (), metric, **options), decisions={})  # No run is left out.
    is_search = has_phases(table.frame) and table.frame["phase"].nunique() > 1
    keys = ["phase"] if is_search and not options.get("select_on") else []
    keys += table.origins[:1] if len(table.folders) > 1 else []
    keys += table.levels  # The children of a parent are not averaged here.
    chosen = choose_runs(table, metric, keys, **options)
    rows = chosen.kept_rows.reset_index(drop=True)
    parameters = list(dict.fromkeys(keys + (chosen.all_parameters or chosen.schema.parameters)))
    parameters += chosen.implied
    metrics = chosen.metrics + ([] if metric else chosen.schema.metrics)
    seed = ["seed"] if chosen.schema.paired else []
    names = dict.fromkeys(["run_id", *parameters, *seed, *metrics, "status"])
    found = rows[[name for name in names if name in rows]]
    found = found.astype(dict.fromkeys(found.select_dtypes("category"), object))
    if chosen.folders and "run_id" in rows:
        found["run_folder" if "folder" in found else "folder"] = _folders(chosen, rows)
    shown = varying(rows, [name for name in parameters if name not in chosen.implied])
    fixed = {n: rows[n].iloc[0] for n in parameters if n not in shown and rows[n].nunique() == 1}
    caption = f"{plural(len(rows), 'run')}{f', with {describe(fixed)}' if fixed else ''}."
    hidden = [name for name in parameters + metrics if name not in shown + chosen.metrics]
    hidden += [name for name in found.columns[-1:] if not found[name].count()]
    return About(Caption.of([caption, *chosen.notes]), chosen.labels, hidden=hidden).attach(found)


def _folders(table: RunTable, rows: pd.DataFrame) -> list[str | None]:
    found = {}
    for location in filter(is_sweep, table.folders):
        sweep = Sweep(location)
        for run_id in sweep.names(FILES):
            folder = sweep.run_dir(run_id)
            found[location, run_id] = folder.removeprefix(f"{Path.cwd()}/")
    return [found.get(run) for run in zip(rows[SOURCE_PATH], rows["run_id"], strict=True)]
