"""The `select_on` option: choosing configurations on a validation metric."""

from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, warn
from analysis.run_table import HELD_OUT, RunTable, is_fold
from analysis.schema import first_rows, group_codes, varying
from analysis.selection.cells import Cells, Groups
from analysis.text import describe, extent, plural


def keep_best(runs: RunTable, on: str, by: list[str]) -> RunTable:
    """Return the runs of the configuration with the best mean of `on` in each `by` group.

    Only those that lose the fewest seeds compete, and of equal ones it keeps the first. Raises
    `AnalysisError` if `on` has no direction or does not compare, if a fold would be chosen, or if
    no configuration can be selected.
    """
    groups = Groups(runs, [*by, *runs.keys(without=by)])
    if folds := [n for n in varying(groups.keys, groups.keys) if is_fold(n) and n not in by]:
        raise AnalysisError(
            f"this would choose the easiest {folds[0]}. Average over it first (--over {folds[0]}), "
            "or group by it"
        )
    if "dataset" in groups.keys and "dataset" not in by:
        warn("the dataset is among the things chosen; add it to --by, or average with --over")
    cells, contests = Cells(groups, on), group_codes(groups.keys, by)
    if len(set(zip(contests, cells.scales, strict=True))) > len(set(contests)):
        raise runs.refuse_incomparable(on)
    sign = runs.require_sign(on)
    is_barred = cells.absent["diverged"] + cells.unreached > 0
    merit = np.where(is_barred, -np.inf, cells.signed_means(sign))
    failures = pd.Series(cells.failure_rate).where(np.isfinite(merit))
    merit[failures > failures.groupby(contests).transform("min")] = -np.inf
    ranked = np.lexsort((-merit, contests))
    winners = ranked[first_rows(contests[ranked])]
    unusable = np.isinf(merit[winners])
    if unusable.all():
        raise AnalysisError(f"every configuration has a diverged seed or no value of {on}")
    for group in winners[unusable]:
        warn(
            f"nothing is selected for {describe(groups.keys[by].iloc[group].to_dict())}: "
            f"each configuration has a diverged seed or no value of {on}"
        )
    for group in winners[~unusable]:
        if absences := cells.absences(group):
            name, seeds = describe(groups.settings(group)), plural(cells.n[group], "seed")
            warn(f"{name} was selected on {seeds} only ({absences})")
    is_short = (cells.n == 0) & (cells.absent["pruned"] > 0)
    sizes = np.bincount(contests[~is_short], minlength=len(winners))[~unusable]
    count = f"{extent(sizes)} configurations" if sizes.max() > 1 else "1 configuration"
    note = f"Best of {count} by mean {runs.labels.name(on)}"
    note += f", chosen per {runs.labels.names(by)}." if by else "."
    if (np.bincount(contests, merit == merit[winners][contests])[~unusable] > 1).any():
        note += " Of tied configurations, the first is taken."
    chosen = runs.frame[np.isin(groups.codes, winners[~unusable])]
    runs = replace(runs, frame=chosen, schema=replace(runs.schema, chosen=list(groups.keys)))
    stand_ins: dict[int, int] = {}
    for field in np.split(ranked, np.cumsum(np.bincount(contests))[:-1]):
        stand_ins |= _stand_ins(cells, field[np.isfinite(merit[field])], sign)
    return _with_held_out(runs, groups.runs.frame, stand_ins).noting(note)


def _stand_ins(cells: Cells, field: np.ndarray, sign: int) -> dict[int, int]:
    """Map each row of the winner, `field[0]`, to the row that other seeds select in its place.

    The winner's own seeds flatter it, as luck on validation goes with luck on the test. So a seed
    gets the configuration that is best on the next (n - 1) // 2 seeds, taken in a circle. Then no
    two seeds choose for each other, and the values are uncorrelated, as a t-test needs. Choosing
    on all the other seeds is unbiased too, but can triple the variance of the mean.
    """
    if len(field) < 2:
        return {}
    seeds = [cells.seeds(group) for group in field]
    if not any(np.isin(own, seeds[0]).any() for own in seeds[1:]):  # Each has seeds of its own.
        seeds = [np.arange(len(own)) for own in seeds]
    if (n := len(seeds[0])) < 2:
        return {}
    scores, rows = np.full((len(field), n), np.nan), np.full((len(field), n), -1)
    for place, (group, own) in enumerate(zip(field, seeds, strict=True)):
        _, ours, winners = np.intersect1d(own, seeds[0], return_indices=True)
        scores[place, winners] = sign * cells.values(group)[ours]
        rows[place, winners] = cells.rows(group).to_numpy()[ours]
    found = {}
    for seed in range(n):
        choosing = scores[:, (seed + 1 + np.arange(max((n - 1) // 2, 1))) % n]
        merit = np.where(rows[:, seed] >= 0, pd.DataFrame(choosing).mean(axis=1), np.nan)
        # Of tied configurations the first is taken, and not the winner, which saw this seed.
        best = np.flatnonzero(merit == np.nanmax(merit))
        if pick := best[np.argmin(field[best])]:
            found[rows[0, seed]] = rows[pick, seed]
    return found


def _with_held_out(runs: RunTable, candidates: pd.DataFrame, stand_ins: dict[int, int]) -> RunTable:
    """Add for each metric a column with the values of the stand-ins, which tests then use."""
    if not stand_ins:
        return runs

    def filled(table: pd.DataFrame, source: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        labels = pd.Series(table.index)
        labels = labels.map(stand_ins).fillna(labels).astype(int)
        wanted = table[keys].reset_index(drop=True).assign(**{"\0row": labels})
        found = wanted.merge(source.reset_index(names="\0row"), "left", ["\0row", *keys])
        metrics = dict.fromkeys([*runs.schema.metrics, *runs.metrics])
        held_out = {HELD_OUT + m: found.get(HELD_OUT + m, found[m]).array for m in metrics}
        return table.assign(**held_out)

    rows = filled(runs.kept_rows, runs.rows if runs.over else candidates, runs.over)
    return replace(runs, frame=filled(runs.frame, candidates, []), rows=rows)
