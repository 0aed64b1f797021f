"""Which parameters of a grid mattered, and by how much."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Unpack

import pandas as pd

from analysis.errors import AnalysisError, listing
from analysis.inference.effects import Effect, Effects, Grid, axes_of, is_ablation, strata_of
from analysis.inference.results import About, result
from analysis.options import Names, RunOptions, Within, command, several
from analysis.run_table import RunTable
from analysis.selection.choosing import choose_runs, first_seeds, with_metrics
from analysis.selection.reading import Source
from analysis.selection.where import equals, in_order, split_values
from analysis.text import percent, short_label
from sweeper_common.options import Option

EffectMetric = Annotated[
    str | None, Option("The metric. Default: the first headline metric.", metavar="M")
]
Axes = Annotated[Names, several("The axes to test. Default: all that vary.")]
Baselines = Annotated[
    Any, Option("Values to compare with, as vae or lr=0.1. Default: the first.", metavar="A,B")
]
_HEADINGS = {
    "parameter": "Parameter",
    "value": "Value",
    "baseline": "Against",
    "n": "Seeds",
    "diff": "Difference",
    "ci_low": "From",
    "ci_high": "To",
    "p_holm": "p",
    "share": "Share",
}


@command("effects", "Which parameters mattered: each value's effect, averaged over the others.")
def effects(
    source: Source,
    metric: EffectMetric = None,
    by: Axes = None,
    baseline: Baselines = None,
    *,
    within: Within = None,
    all_interactions: Annotated[bool, Option("List the interactions not shown, too.")] = False,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return each value's difference from its axis' first, averaged over the other axes.

    The columns are parameter, value, baseline, n, diff, ci_low, ci_high, p_holm and share, the part
    of the variation that the axis explains. `kind` tells an "effect" from an "interaction", from
    the two rows of a sign that does a "flip", and from the share of the "seeds". All are one family
    of tests. Nothing is averaged over `within`, over datasets, or over an axis across which the
    metric does not compare. `options` are the `RunOptions`.

    Raises `AnalysisError` if no parameter varies.
    """
    runs = choose_runs(source, metric, by, within, over_folds=True, **options)
    name = runs.one_metric() if metric else runs.main_metric()
    return effects_frame(effects_of(runs, name, by, baseline, within), all_interactions)


def effects_of(
    runs: RunTable,
    metric: str,
    by: Names = None,
    baseline: Any = None,
    within: Names = None,
    test: str = "auto",
) -> Effects:
    """Return the effects in runs that are chosen already. Raises as `effects` does."""
    runs = with_metrics(runs, [metric])
    by, within = runs.columns(by), runs.columns(within)
    if runs.is_unconfirmed:  # A short or pruned run has no result, so its length is no axis.
        runs = replace(runs, frame=runs.frame[runs.frame["status"] != "pruned"])
    if runs.frame.empty:
        raise AnalysisError("there are no runs yet")
    axes = axes_of(runs, by, strata_of(runs, by, within))
    for name, value in baselines_of(runs, by or axes, baseline).items():
        runs = replace(runs, frame=runs.frame.assign(**{name: in_order(runs.frame[name], [value])}))
    # The rule of `decide` covers its own pairs, and no average over several axes.
    is_averaged = axes[1:] and (by or not is_ablation(runs, axes))
    return Effects(Grid(first_seeds(runs) if is_averaged else runs, by, within), test)


def baselines_of(runs: RunTable, axes: list[str], given: Any) -> dict[str, Any]:
    """Return the baseline of each axis that has one: given by name, in order, or by value alone."""
    if given is None or isinstance(given, Mapping):
        return {runs.columns(name)[0]: value for name, value in (given or {}).items()}
    values = split_values(given) if isinstance(given, str) else given
    values = list(values) if isinstance(values, list | tuple) else [values]
    found = {}
    for place, value in enumerate(values):
        name, is_named, text = str(value).partition("=")
        owners = [axis for axis in axes if _has(runs, axis, value)]
        if is_named and not owners:
            found[runs.columns(name.strip())[0]] = text.strip()
        elif len(owners) == 1 or len(values) == len(axes):
            found[owners[0] if len(owners) == 1 else axes[place]] = value
        else:
            raise AnalysisError(f"say which of {listing(axes)} the baseline is for: NAME={value}")
    return found


def _has(runs: RunTable, axis: str, value: Any) -> bool:
    try:
        return bool(equals(runs.frame[axis], value).any())
    except AnalysisError:
        return False


def effects_frame(found: Effects, all_interactions: bool = False) -> pd.DataFrame:
    """Return the rows of `effects`."""
    grid, labels = found.grid, found.grid.runs.labels
    texts: dict[str, dict[str, str]] = {}
    keys, rows = [], []
    for within, share in found.seed_shares:
        own = [each for each in found.effects if each.within == within]
        listed = [each for each in own if each.shown or each.kind == "effect" or all_interactions]
        for each in listed:
            names = (*each.axes, *each.at) if each.kind == "flip" else each.axes
            row = {"parameter": " × ".join(names)}
            shown = texts.setdefault(row["parameter"], {"": " × ".join(map(labels.name, names))})
            for column, values in (("value", each.values), ("baseline", each.baselines)):
                row[column], shown[row[column]] = _texts(each, values, grid.runs)
            rows.append(row | _numbers(each))
        rows.append({"parameter": "seed", "share": share, "kind": "seeds"})
        keys += [within] * (len(listed) + 1)
    numbers = pd.DataFrame(rows).astype({"n": "Int64", "settings": "Int64"})
    optional = ["verdict", "from_seeds", "from_items", "withheld"]
    numbers = numbers.drop(columns=[name for name in optional if numbers[name].isna().all()])
    hidden = ["p", "kind", "metric", *(["p_holm"] if "verdict" in numbers else [])]
    hidden += [] if any(each.is_partial for each in found.main) else ["settings"]
    about = About(hidden=hidden, test=found.test, headings=_HEADINGS, value_labels=texts)
    numbers["metric"] = grid.metric
    within_keys = pd.DataFrame(keys, range(len(keys)), grid.within)
    return result(grid.runs, within_keys, numbers, caption(found), grid.within, about)


def _texts(effect: Effect, values: tuple[Any, ...], runs: RunTable) -> tuple[str, str]:
    """Return an effect's values as they are in the runs, and as their labels."""
    steps = zip(effect.axes, values, strict=True)
    labelled = (runs.labels.column(axis, [value], len(values) > 1)[0] for axis, value in steps)
    raw, shown = " × ".join(map(short_label, values)), " × ".join(labelled)
    at = effect.at if effect.kind == "flip" or values is effect.values else {}
    for name, value in at.items():
        raw += f" at {name}={short_label(value)}"
        shown += f" at {runs.labels.column(name, [value], named=True)[0]}"
    return raw, shown


def _numbers(effect: Effect) -> dict[str, Any]:
    tested = effect.tested
    return {
        "n": effect.n,
        "diff": tested.diff,
        "ci_low": tested.ci_low,
        "ci_high": tested.ci_high,
        "p_holm": effect.p_holm,
        "share": effect.share,
        "verdict": effect.verdict,
        "from_seeds": tested.from_seeds,
        "from_items": tested.from_items,
        "p": tested.p,
        "settings": effect.settings,
        "kind": effect.kind,
        "withheld": effect.objection and effect.objection.label,
    }


def caption(found: Effects, of_table: bool = True) -> list[str]:
    """Return sentences on what the effects are, for their table or else their plot."""
    grid, runs = found.grid, found.grid.runs
    subject = runs.with_direction(grid.metric)
    averaged = ", averaged over the other parameters seed by seed" if grid.axes[1:] else ""
    is_decided = any(each.verdict for each in found.main)
    interval = "interval" if is_decided else f"{percent(runs.level)} interval (not corrected)"
    sentences = [f"Differences in {subject}{averaged}, each with its {interval}."]
    if not any(each.is_tested or each.objection for each in found.main):
        sentences = [f"Differences in {subject}{averaged}. One seed allows no test."]
    elif of_table:
        sentences.append(f"{'Verdicts' if is_decided else 'p'}: {found.test}.")
    else:
        sentences.append(f"Filled: a difference is shown ({found.test}).")
    if of_table:
        sentences.append(
            "Share: the part of the variation between runs that a parameter explains, or the seed."
        )
        if any(each.kind == "interaction" and each.shown for each in found.effects):
            sentences.append("A row for A × B is the change in the effect of A when B changes.")
    if any(each.is_partial for each in found.main):
        sentences.append(
            "The grid is incomplete, so an effect uses only the settings that both values have, "
            "without a failed or diverged run."
        )
    if followers := [name for name in grid.followers if name not in runs.schema.chosen]:
        verb = "change" if followers[1:] else "changes"
        sentences.append(f"{runs.labels.names(followers)} {verb} along with these parameters.")
    return sentences + found.caption
