"""How much of the spread between runs each stage's seed brings."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.inference.results import result
from analysis.options import By, Metrics, RunOptions, command
from analysis.record.stages import STAGE
from analysis.schema import completed, floats
from analysis.selection.cells import Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source
from analysis.selection.stages import SEED
from analysis.stats import nested
from analysis.text import CountNote


@command("variance", "Show how much of the variance each stage's seed brings.")
def variance(
    source: Source, metric: Metrics = None, by: By = None, **options: Unpack[RunOptions]
) -> pd.DataFrame:
    """Return a row for each configuration and stage: its `seeds`, their `std`, and their `share`.

    `std` is the spread that this stage's seed adds on its own, and `share` its part of the
    variance. Raises `AnalysisError` if the runs have no parents, or a group mixes configurations.
    """
    runs = choose_runs(source, metric, by, **options)
    name, groups = runs.one_metric(), Groups(runs, runs.keys(by))
    rows = runs.kept_rows
    ancestors = [str(c).removesuffix(SEED) for c in rows if str(c).endswith(SEED)]
    if not (ancestors and STAGE in rows):
        raise AnalysisError("these runs have no parents, so all their variance is their own seed's")
    values = floats(rows[name]) * (100 if name in runs.percent else 1)
    usable = np.isfinite(values) & completed(rows)
    seeds = rows[[*(stage + SEED for stage in ancestors), "seed"]].fillna(-1).to_numpy("int64")
    owners, parts = groups.codes[runs.frame.index.get_indexer(rows.index)], []
    for group in range(len(groups)):
        own = usable & (owners == group)
        counts = [len(np.unique(seeds[own, : n + 1], axis=0)) for n in range(seeds.shape[1])]
        found = nested.components(values[own], seeds[own])
        share = found / (np.nansum(found) or np.nan)
        names = [*ancestors, "/".join(rows[STAGE].unique())]
        parts.append(
            pd.DataFrame({"seed_of": names, "n": counts, "std": found**0.5, "share": share})
        )
    keys = groups.keys.loc[groups.keys.index.repeat(seeds.shape[1])]
    caption = (
        f"std: the spread of {runs.labels.name(name)} that each stage's seed adds, from its n "
        "runs. share: its part of the variance. A stage with one seed counts with the one before "
        "it. From few seeds, these are rough."
    )
    notes = [note for note in runs.notes if not isinstance(note, CountNote)]
    return result(replace(runs, notes=notes), keys, pd.concat(parts, ignore_index=True), [caption])
