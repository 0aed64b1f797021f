"""Tests of the difference between configurations, and the seeds that a test needs."""

import math
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, check_choice, check_probability
from analysis.inference import audit
from analysis.inference.families import diff_note, judge
from analysis.inference.pairs import TESTS, Pairs, Samples
from analysis.inference.results import About
from analysis.options import Baseline, By, Metric, Metrics, RunOptions, Test, Within, command
from analysis.run_table import RunTable
from analysis.schema import Names
from analysis.selection.cells import Cells
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source
from analysis.stats import fixed
from analysis.text import percent, plural
from sweeper_common.options import Option


@command("compare", "Differences from a baseline, or between all pairs, with corrected p-values.")
def compare(
    source: Source,
    metric: Metrics = None,
    by: By = None,
    baseline: Baseline = None,
    *,
    within: Within = None,
    test: Test = "auto",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return the difference of each `by` group from the `baseline`, or between all pairs.

    The columns include n, diff, ci_low, ci_high (at `level`), p and p_holm. Holm's correction spans
    all rows. `within` names parameters inside whose values the groups are compared. `test` "auto"
    pairs by seed if both sides have the same seeds, and else uses Welch's test; "paired" keeps only
    the shared seeds; "corrected" is Nadeau and Bengio's test, which "auto" takes for the folds in
    `over`. Where a test would mislead, the column `withheld` says why there is none. `options` are
    the `RunOptions`.

    Raises `AnalysisError` if a group mixes configurations, or there is nothing to compare.
    """
    runs = choose_runs(source, metric, by, within, **options)
    return compare_runs(runs, by, baseline, within, test)


def compare_runs(
    runs: RunTable, by: Names, baseline: Any, within: Names, test: str
) -> pd.DataFrame:
    """Return what `compare` does, for runs that are chosen already. Raises as it does."""
    check_choice("test", test, TESTS)
    pairs, metrics = Pairs(runs, by, baseline, within), runs.require_metrics()
    tested: list[tuple[int, int]] = []
    parts, remarks = [], list[str]()
    for cells in (Cells(pairs.groups, name) for name in metrics):
        if own := pairs.comparable(cells):
            family = judge(cells, own, test, runs.level)
            parts.append(_with_details(family.rows, pairs, cells.held_out, own, test))
            tested, remarks = tested + own, remarks + family.caption
    if not parts:
        raise runs.refuse_incomparable(metrics[0])
    numbers = pd.concat(parts, ignore_index=True)
    subject = runs.labels.name(metrics[0]) if len(metrics) == 1 else "the metric"
    caption = [diff_note(subject, numbers)]
    if "p" in numbers and "verdict" not in numbers:
        numbers["p_holm"] = fixed.holm(numbers["p"].to_numpy())
        caption = [
            f"{caption[0][:-1]}, with its {percent(runs.level)} Student-t interval "
            "(not corrected).",
            f"p_holm: p after Holm's correction for {plural(numbers['p'].count(), 'test')}, "
            "those of all rows together.",
        ]
    caption.append(
        "prob_better: how often a run beats one of the baseline."
        if all(map(runs.sign, metrics))
        else "prob_higher: how often a run exceeds one of the baseline."
    )
    if "test" in numbers and (numbers["test"] == "corrected").any():
        caption.append("corrected: the test and its interval allow for folds that share data.")
    about = About(test=family.name, remarks=list(dict.fromkeys(remarks)))
    return pairs.result(tested, numbers, [*caption, *about.remarks], about)


def _with_details(
    rows: pd.DataFrame, pairs: Pairs, cells: Cells, tested: list[tuple[int, int]], test: str
) -> pd.DataFrame:
    """Add to a family's rows how often a run wins, the baseline and the absent seeds."""
    samples = [Samples.of(cells, a, b, test) for a, b in tested]
    higher = np.array([fixed.probability_higher(s.a, s.b, s.paired) for s in samples])
    if "withheld" in rows:
        higher[rows["withheld"].notna()] = math.nan
    sign, (a, b) = pairs.groups.runs.sign(cells.metric), np.transpose(tested)
    names = {group: pairs.name(group) for group in set(b)}
    last = rows.filter(["test", "n_baseline", "withheld"])
    return rows.drop(columns=last.columns).assign(
        prob_better={1: higher, -1: 1 - higher, 0: math.nan}[sign],
        prob_higher=higher,
        **last.filter(["test"]),
        baseline=[names[group] for group in b],
        **last.filter(["n_baseline"]),
        **{status: counts[a] for status, counts in cells.absent.items()},
        **{f"{status}_baseline": counts[b] for status, counts in cells.absent.items()},
        failure_rate=cells.failure_rate[a],
        failure_rate_baseline=cells.failure_rate[b],
        metric=cells.metric,
        **last.filter(["withheld"]),
    )


@command("seeds-needed", "How many seeds it takes to detect a difference, from the spread so far.")
def seeds_needed(
    source: Source,
    metric: Metric,
    by: By = None,
    baseline: Baseline = None,
    *,
    difference: Annotated[float, Option("The smallest difference that matters.")],
    power: Annotated[float, Option("The chance of detecting it.")] = 0.8,
    within: Within = None,
    test: Test = "auto",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return the seeds per configuration that each row of `compare` needs.

    That many detect a true `difference` with probability `power`, if the spread is the one seen so
    far. The significance level is divided among the rows, as Holm's correction does at worst.

    The other arguments and the errors are those of `compare`.
    """
    check_choice("test", test, TESTS)
    check_probability("power", power)
    if not 0 < abs(difference) < math.inf:
        raise AnalysisError("the difference to detect must be a number other than zero")
    runs = choose_runs(source, metric, by, within, **options)
    runs.refuse_items("seeds-needed")
    pairs = Pairs(runs, by, baseline, within)
    cells = Cells(pairs.groups, runs.one_metric()).held_out
    if not (tested := pairs.comparable(cells)):
        raise runs.refuse_incomparable(cells.metric)
    if any(cells.by_folds(a, b, test) for a, b in tested):
        raise AnalysisError(
            "more seeds add little to the corrected test of folds, which needs more data; for the "
            "luck of the seeds alone, say --test paired"
        )
    alpha = (1 - runs.level) / len(tested)
    rows = []
    for a, b in tested:
        samples = Samples.of(cells, a, b, test)
        std = samples.std()
        effect = abs(difference) / std if std else math.inf
        needed = fixed.seeds_for_power(effect, alpha, power, samples.paired)
        row = {"n": len(samples.a), "std": std, "seeds_needed": needed, "test": samples.test}
        absent = {status: counts[a] for status, counts in cells.absent.items()}
        rows.append(row | {"baseline": pairs.name(b)} | absent)
    caption = [
        f"Seeds per configuration to detect a difference of {abs(difference):g} in"
        f" {runs.labels.name(cells.metric)} with {percent(power)} power, at a family-wise error of"
        f" {percent(1 - runs.level)} over {plural(len(rows), 'comparison')}.",
        "std is the spread over the n seeds so far (of the differences, where paired);"
        " from few seeds it is rough, and so is the answer.",
    ]
    objections = audit.audit(cells, tested, test)
    numbers = audit.withhold(pd.DataFrame(rows), objections)
    return pairs.result(tested, numbers, caption + audit.reasons(objections))
