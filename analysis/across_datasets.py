"""Methods on several datasets: one figure for each, and tests in which a dataset counts once."""

import itertools
from typing import Any, Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, check_choice, listing, warn
from analysis.inference.audit import of_code
from analysis.inference.pairs import baseline_groups
from analysis.inference.results import About, result
from analysis.options import Across, Baseline, By, Metric, RankTest, RunOptions, command
from analysis.run_table import RunTable, is_fold
from analysis.schema import Names, group_codes
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.over import independent
from analysis.selection.reading import Source
from analysis.stats import fixed
from analysis.stats import ranks as rank_stats
from analysis.summaries import unvarying, warn_about_bootstrap
from analysis.text import describe, p_equals, percent, plural, value_labels

MOST_METHODS = 30


class Benchmark:
    """One metric of the methods `by` on the datasets `across`.

    `grid` has the group in `cells` of each (method, dataset), `methods` each method's keys, and
    `merit` the (methods, datasets) scores, of which higher is better. Raises `AnalysisError` if the
    metric has no direction or does not compare between the methods, they ran different code, or a
    method lacks a dataset.
    """

    def __init__(self, runs: RunTable, by: Names, across: Names) -> None:
        self.runs, self.metric, self.across = runs, runs.one_metric(), runs.columns(across)
        self.sign = runs.require_sign(self.metric)
        named = runs.columns(by) or independent(runs.frame, runs.keys(), self.across)
        self.by = named + runs.keys(named, without=named + self.across)
        self.cells = Cells(Groups(runs, [*self.by, *self.across]), self.metric).held_out
        runs.refuse_items("a test across datasets")
        self.grid = self._complete_grid()
        if (self.cells.scales[self.grid] != self.cells.scales[self.grid[0]]).any():
            raise runs.refuse_incomparable(self.metric)
        pairs = [pair for own in self.grid.T for pair in itertools.combinations(own.tolist(), 2)]
        if objection := next(filter(None, of_code(self.cells.groups, pairs)), None):
            raise AnalysisError(f"{objection.reason} {objection.remedy}")
        self.methods = self.cells.groups.keys[self.by].iloc[self.grid[:, 0]].reset_index(drop=True)
        self.merit = self.cells.merit(self.sign)[self.grid]

    @property
    def datasets(self) -> str:
        """Words such as "12 datasets"."""
        count, names = self.grid.shape[1], self.runs.labels.names(self.across)
        return f"{count} datasets" if self.across == ["dataset"] else f"{count} values of {names}"

    def scores(self, method: int) -> list[np.ndarray]:
        """Return a method's runs on each dataset: higher is better, and a lost seed is -inf."""
        cells = self.cells
        return [
            np.append(self.sign * cells.values(g), np.full(cells.lost[g], -np.inf))
            for g in self.grid[method]
        ]

    def varies(self, *methods: int) -> bool:
        """Return whether seeds change any score of these methods. If not, they give no interval."""
        groups = self.grid[list(methods)]
        return not (self.cells.constant & (self.cells.lost == 0))[groups].all()

    def absent(self) -> dict[str, np.ndarray]:
        """Return each method's number of failed, diverged, pruned and missing seeds."""
        return {name: counts[self.grid].sum(axis=1) for name, counts in self.cells.absent.items()}

    def _complete_grid(self) -> np.ndarray:
        keys, cells = self.cells.groups.keys, self.cells
        if keys.empty:
            raise AnalysisError("there are no runs to aggregate")
        methods, datasets = group_codes(keys, self.by), group_codes(keys, self.across)
        grid = np.full((methods.max() + 1, datasets.max() + 1), -1)
        grid[methods, datasets] = np.where(cells.n > 0, np.arange(len(keys)), -1)
        if (grid < 0).any():
            method, dataset = np.argwhere(grid < 0)[0]
            who = describe(keys[self.by][methods == method].iloc[0].to_dict())
            what = describe(keys[self.across][datasets == dataset].iloc[0].to_dict())
            raise AnalysisError(
                f"{who} has no value of {self.metric} for {what}, so it cannot be set against the "
                "others; leave one of the two out with --where"
            )
        return grid


@command("aggregate", "Interquartile mean and mean rank across datasets.")
def aggregate(
    source: Source,
    metric: Metric,
    by: By = None,
    *,
    across: Across = "dataset",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return one row per method, with its interquartile mean and mean rank across datasets.

    `by` names the methods and `across` the datasets. The columns are n, iqm, ci_low, ci_high (a
    stratified bootstrap interval) and mean_rank. The interquartile mean pools the runs of all
    datasets, so it needs a metric with a common scale. `options` are the `RunOptions`.

    Raises `AnalysisError` if the metric has no direction, or a method lacks a dataset.
    """
    runs = choose_runs(source, metric, by, across, **options)
    benchmark = Benchmark(runs, by, across)
    cells, grid = benchmark.cells, benchmark.grid
    warn_about_bootstrap(cells.n)
    if folds := listing(name for name in benchmark.across if is_fold(name)):
        warn(f"folds share their data, so the interval is too narrow: use --over {folds}")
    if (cells.n[grid] != cells.n[grid][:, :1]).any():
        warn(
            f"seed counts differ over {listing(benchmark.across)}: more seeds weigh more in the iqm"
        )
    rows = []
    for method in range(len(grid)):
        strata = [benchmark.sign * scores for scores in benchmark.scores(method)]
        rng = np.random.default_rng(0)
        interval = np.nan, np.nan
        if benchmark.varies(method):
            interval = fixed.bootstrap_interval(strata, fixed.interquartile_mean, runs.level, rng)
        rows.append((fixed.interquartile_mean(np.concatenate(strata)), *interval))
    numbers = pd.DataFrame(rows, columns=["iqm", "ci_low", "ci_high"], dtype=float)
    numbers.insert(0, "n", cells.n[grid].sum(axis=1))
    numbers = numbers.assign(mean_rank=fixed.mean_rank(benchmark.merit), **benchmark.absent())
    caption = [
        f"iqm: interquartile mean of {runs.labels.name(cells.metric)} over n runs on "
        f"{benchmark.datasets}, with its {percent(runs.level)} stratified bootstrap interval.",
        "mean_rank: 1 is best.",
    ]
    if not all(map(benchmark.varies, range(len(grid)))):
        caption += unvarying([cells])
    if cells.lost.any():
        caption.append("A seed that failed or diverged is the worst run, and its cell ranks last.")
    return result(runs, benchmark.methods, numbers, caption)


@command("rank", "Test methods across datasets: Friedman, Wilcoxon and probability of improvement.")
def rank(
    source: Source,
    metric: Metric,
    by: By = None,
    baseline: Baseline = None,
    *,
    across: Across = "dataset",
    test: RankTest = "wilcoxon",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Compare the methods `by` with the `baseline`, or all pairs, on the datasets `across`.

    A row has both mean ranks, the datasets won, tied and lost, p and p_holm from Wilcoxon's test
    (or with `test="nemenyi"` p alone, which covers all pairs), and the probability of improvement
    prob_better from prob_low to prob_high. `attrs["friedman"]` has Friedman's statistic and p.
    `options` are the `RunOptions`.

    Raises `AnalysisError` if the metric has no direction, a method lacks a dataset, the datasets
    are folds, or there are not 2 to 30 methods.
    """
    runs = choose_runs(source, metric, by, across, **options)
    return rank_methods(Benchmark(runs, by, across), baseline, test)


def rank_methods(benchmark: Benchmark, baseline: Any, test: str) -> pd.DataFrame:
    """Return what `rank` does. Raises as it does."""
    check_choice("test", test, ("wilcoxon", "nemenyi"))
    runs, methods, merit = benchmark.runs, benchmark.methods, benchmark.merit
    if folds := listing(name for name in benchmark.across if is_fold(name)):
        raise AnalysisError(
            f"folds share their data, so they do not count as datasets. Average them (--over "
            f"{folds}); for one dataset, use `compare --over {folds} --test corrected`"
        )
    if not 2 <= len(methods) <= MOST_METHODS:
        raise AnalysisError(f"ranks need 2 to {MOST_METHODS} methods, and there are {len(methods)}")
    ranks = fixed.mean_rank(merit)
    order = np.argsort(ranks, kind="stable").tolist()
    pairs = list(itertools.combinations(order, 2))
    if baseline is not None:
        base = int(np.argmax(baseline_groups(methods, baseline)))
        pairs = [(a, base) for a in order if a != base]
    names = list(map(", ".join, zip(*(value_labels(methods[k]) for k in methods), strict=True)))
    numbers = pd.DataFrame([_pair(benchmark, a, b, ranks, test) for a, b in pairs])
    if test == "wilcoxon":
        numbers.insert(6, "p_holm", fixed.holm(numbers["p"].to_numpy()))
    first, second = np.transpose(pairs)
    numbers["baseline"] = [names[b] for b in second]
    for status, counts in benchmark.absent().items():
        numbers[status], numbers[f"{status}_baseline"] = counts[first], counts[second]
    friedman = rank_stats.friedman(merit) if len(methods) > 2 else None
    remarks = [f"Friedman's test that all rank alike: {p_equals(friedman[1])}."] if friedman else []
    name = f"Nemenyi's test at {percent(1 - runs.level)}"
    if test == "wilcoxon":
        name = f"Wilcoxon's signed-rank test at {percent(1 - runs.level)}"
        if len(pairs) > 1:
            name += f", with Holm's correction for {plural(len(pairs), 'pair')}"
        if 2 * len(pairs) * 0.5 ** merit.shape[1] >= 1 - runs.level:
            remarks.append(f"With only {benchmark.datasets}, it cannot show any difference.")
    if runs.stopped:
        remarks.append("Seeds were added until there was a verdict, which p does not allow for.")
    caption = [
        f"Mean {runs.labels.name(benchmark.metric)} on {benchmark.datasets}; rank 1 is best.",
        f"Test: {name}.",
        *remarks,
        "prob_better: how often a run beats one of the baseline on the same dataset, with its "
        f"{percent(runs.level)} stratified bootstrap interval, which is too narrow with few seeds.",
    ]
    shown = zip(*(runs.labels.column(key, methods[key]) for key in methods), strict=True)
    baselines = dict(zip(names, map(", ".join, shown), strict=True))
    about = About(baselines=baselines, test=name, remarks=remarks, pairs=pairs, friedman=friedman)
    return result(runs, methods.iloc[first], numbers, caption, about=about)


def _pair(benchmark: Benchmark, a: int, b: int, ranks: np.ndarray, test: str) -> dict[str, Any]:
    merit, noise = benchmark.merit, benchmark.cells.noise[benchmark.grid[[a, b]]].sum(axis=0)
    if test == "wilcoxon":
        p = rank_stats.wilcoxon(merit[a], merit[b], noise)
    else:
        p = rank_stats.nemenyi(ranks[a] - ranks[b], *merit.shape)
    scores, rng = (benchmark.scores(a), benchmark.scores(b)), np.random.default_rng(0)
    improvement = rank_stats.improvement(*scores, benchmark.runs.level, rng)
    if not benchmark.varies(a, b):
        improvement = improvement[0], np.nan, np.nan
    return {
        "mean_rank": ranks[a],
        "baseline_rank": ranks[b],
        "wins": int(np.sum(merit[a] > merit[b])),
        "ties": int(np.sum(merit[a] == merit[b])),
        "losses": int(np.sum(merit[a] < merit[b])),
        "p": p,
        **dict(zip(("prob_better", "prob_low", "prob_high"), improvement, strict=True)),
    }
