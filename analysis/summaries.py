"""Means over seeds with their uncertainty."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from analysis.errors import warn
from analysis.inference.audit import item_remarks
from analysis.inference.contrasts import Scores, Tested
from analysis.inference.results import result
from analysis.options import By, IntervalKind, Metrics, RunOptions, command, several
from analysis.schema import Names
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs, select
from analysis.selection.reading import Source
from analysis.stats import fixed
from sweeper_common.options import Option

BOOTSTRAP_SEEDS = 20


@command("summary", "Mean, spread and interval over seeds, per configuration.")
def summarize(
    source: Source,
    metric: Metrics = None,
    by: By = None,
    *,
    interval: IntervalKind = "t",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return a row per group and metric: n, mean, std, ci_low, ci_high and the absent seeds.

    `metric` defaults to the headline metrics, and `by` to the parameters that vary. `interval` is
    "t", "se", "std", "bootstrap" or, with `over`, "corrected". `options` are the `RunOptions`.

    Raises `AnalysisError` if a group mixes configurations.
    """
    runs = choose_runs(source, metric, by, interval=interval, **options)
    groups = Groups(runs, runs.keys(by))
    metrics = runs.require_metrics()
    all_cells = [Cells(groups, name) for name in metrics]
    parts = list(map(estimates, all_cells))
    subject = runs.labels.name(metrics[0]) if len(metrics) == 1 else "each metric"
    caption = (
        f"Mean of {subject} over n seeds; ci_low to ci_high: "
        f"{'± ' if interval in ('se', 'std') else ''}{runs.interval_name}."
    )
    remarks = [s for m, p in zip(metrics, parts, strict=True) for s in item_remarks(runs, m, p)]
    keys, numbers = pd.concat([groups.keys] * len(parts)), pd.concat(parts, ignore_index=True)
    return result(runs, keys, numbers, [caption, *unvarying(all_cells), *remarks])


@command(
    "select", "Choose each group's best configuration on validation, and report its test metric."
)
def summarize_selected(
    source: Source,
    on: Annotated[str, Option("The validation metric to choose by.", metavar="M")],
    metric: Metrics = None,
    by: Annotated[Names, several("Choose one configuration per value of these.")] = None,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return the summary of the runs that `select` returns. Raises as it does."""
    return summarize(select(source, on, by, **options), metric, level=options["level"])


def unvarying(all_cells: list[Cells]) -> list[str]:
    """Return a sentence on the cells that have several seeds and yet no interval, if any do."""
    runs = all_cells[0].groups.runs
    if runs.items or runs.interval == "corrected" or not any(c.constant.any() for c in all_cells):
        return []
    return ["Seeds that all score the same are one observation, which gives no interval."]


def estimates(cells: Cells) -> pd.DataFrame:
    """Return the columns of `summarize` for these cells. One observation gets no interval."""
    interval, level = cells.groups.runs.interval, cells.groups.runs.level
    shares = {}
    if cells.groups.runs.items:
        found = [Scores(cells, [group]).difference(level) for group in range(len(cells.n))]
        _, low, high, _, *columns = np.reshape(found, (-1, len(Tested._fields))).T
        shares = dict(zip(Tested._fields[4:], columns, strict=True))
    elif interval == "bootstrap":
        warn_about_bootstrap(cells.n)
        low, high = fixed.bootstrap_means(map(cells.values, range(len(cells.n))), level)
    elif interval == "corrected":
        tests = [fixed.corrected_test(*cells.folds(group), level) for group in range(len(cells.n))]
        low, high = np.reshape(tests, (-1, 4))[:, 1:3].T
    else:
        half = fixed.half_width(interval, cells.std, cells.n, level)
        low, high = cells.mean - half, cells.mean + half
    if interval != "corrected" and not shares:
        low, high = (np.where(cells.constant, np.nan, end) for end in (low, high))
    numbers = {"n": cells.n, "mean": cells.mean, "std": cells.std, "ci_low": low, "ci_high": high}
    numbers |= shares | cells.absent
    return pd.DataFrame(numbers | {"failure_rate": cells.failure_rate, "metric": cells.metric})


def warn_about_bootstrap(n: np.ndarray) -> None:
    """Warn if any of these seed counts is too small for the bootstrap."""
    if ((n > 1) & (n < BOOTSTRAP_SEEDS)).any():
        warn(
            f"bootstrap intervals are too narrow under {BOOTSTRAP_SEEDS} seeds: "
            "with 3, a nominal 95% interval of a mean covers about 75%"
        )
