"""Choosing configurations on validation metrics, so that test metrics are only ever reported."""

from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.cells import Cells, Groups, Runs
from analysis.errors import AnalysisError, warn
from analysis.filters import Where
from analysis.record import is_test_metric
from analysis.schema import Names, group_codes
from analysis.text import describe, plural


def select(
    frame: pd.DataFrame,
    on: str,
    by: Names = None,
    *,
    where: Where = None,
    minimize: Names = None,
    maximize: Names = None,
    allow_test: bool = False,
) -> pd.DataFrame:
    """The runs of the configuration with the best mean of `on` in each `by` group.

    Pass them on to `summarize`, `compare`, `table` or a plot for their test metrics.
    """
    runs = Runs.of(frame, metric=on, keys=(by,), where=where, minimize=minimize, maximize=maximize)
    on, by = runs.one_metric(), runs.columns(by)
    if is_test_metric(on) and not allow_test:
        raise AnalysisError(
            f"{on} is a test metric, and choosing by it makes the reported result look better "
            "than it is. Choose by a validation metric, or insist with --allow-test"
        )
    groups = Groups(runs, [*by, *(key for key in runs.keys(None) if key not in by)])
    if "dataset" in groups.keys and "dataset" not in by:
        warn("the dataset is among the things chosen; to choose within each, add it to --by")
    cells = Cells(groups, on)
    merit, contests = cells.merit(runs.require_sign(on)), group_codes(groups.keys, by)
    ranked = np.lexsort((-merit, contests))
    winners = ranked[np.unique(contests[ranked], return_index=True)[1]]
    unfit = np.isinf(merit[winners])
    if unfit.all():
        raise AnalysisError(f"every configuration has a diverged seed or no value of {on}")
    for group in winners[unfit]:
        warn(
            f"nothing is selected for {describe(groups.keys[by].iloc[group].to_dict())}: "
            f"each configuration has a diverged seed or no value of {on}"
        )
    for group in winners[~unfit]:
        if absences := cells.absences(group):
            name, seeds = describe(groups.settings(group)), plural(cells.n[group], "seed")
            warn(f"{name} was selected on {seeds} only ({absences})")
    note = f"Best of {plural(len(groups), 'configuration')} by mean {on}"
    note += f", chosen per {', '.join(by)}." if by else "."
    chosen = runs.frame[np.isin(groups.codes, winners[~unfit])]
    headline = runs.schema.headline or runs.metrics
    schema, notes = replace(runs.schema, chosen=list(groups.keys)), [*runs.notes, note]
    return replace(runs, frame=chosen, schema=schema, metrics=headline, notes=notes).export()
