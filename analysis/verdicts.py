"""Verdicts: better, worse, equivalent or undecided, from looks at more and more seeds."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Unpack, get_args

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from analysis.decisions import Decision
from analysis.errors import AnalysisError, check_choice, warn
from analysis.inference import audit, families
from analysis.inference.pairs import Pairs
from analysis.inference.results import About, result
from analysis.inference.verdicts_text import Wording, absent_counts, seeds_in_all
from analysis.options import Baseline, By, RunOptions, Within, command
from analysis.record.decision_log import DecisionLog
from analysis.record.runs import STOPPING_RULE
from analysis.run_table import RunTable
from analysis.schema import Names, group_codes
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.origins import code_of
from analysis.selection.reading import Source, read_table
from analysis.selection.where import parse_where
from analysis.stats import looks
from analysis.stats.audit import Objection
from analysis.stats.intervals import Interval
from analysis.stats.sequential import Comparison, Outcome
from analysis.text import Caption, percent, plural
from sweeper_common.options import Option

_OTHER_QUESTION = (
    "This is not the question that the sweep ran for. Its error rate holds only if the results "
    "played no part in choosing it."
)


class _Question(NamedTuple):
    """The arguments of `verdict` that can set a question apart from a sweep's own."""

    by: Names
    baseline: Any
    within: Names
    assume: looks.Assume | None
    first_look: int | None
    max_seeds: int | None


@command("verdict", "Better, worse, equivalent or undecided: valid however often you look.")
def verdict(
    source: Source,
    metric: Annotated[
        str | None, Option("The metric. Default: that of `decide`.", metavar="M")
    ] = None,
    by: By = None,
    baseline: Baseline = None,
    *,
    within: Within = None,
    margin: Annotated[float | None, Option("A smaller gap is equivalent.")] = None,
    assume: Annotated[
        looks.Assume | None,
        Option("nothing (signed ranks, the default) or normal (t-tests).", metavar="WHAT"),
    ] = None,
    first_look: Annotated[int | None, Option("Seeds to start with. Default: 3.")] = None,
    max_seeds: Annotated[int | None, Option("Seeds to end with. Default: 30, or all.")] = None,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return a row per comparison: its keys, n, diff, ci_low, ci_high, verdict and more_seeds.

    `source` is a table of runs, or what `load` takes. For sweeps with `decide`, nothing else is
    needed. Otherwise `metric`, `by`, `baseline` and `within` are as in `compare`, and all seeds are
    used, at a level that allows for asking after each from `first_look` (3) to `max_seeds` (30, or
    all there are). Without a `baseline`, each row is set against the best. A difference inside
    ±`margin` is "equivalent". The tests are of signed ranks, or t-tests if `assume` is "normal".
    `attrs["conclusion"]` has the verdicts as sentences. `options` are the `RunOptions`.

    Raises `AnalysisError` as `compare` does, and if the metric has no direction.
    """
    if margin is not None and not 0 < margin < math.inf:
        raise AnalysisError(f"the margin must be above 0; got {margin:g}")
    check_choice("assume", assume or "nothing", get_args(looks.Assume))
    if options.get("items"):
        raise AnalysisError("a verdict is about this test set: for --items, use compare or table")
    table = read_table(source, [by, within], metric, **options)
    asked = _Question(by, baseline, within, assume, first_look, max_seeds)
    if len(table.decisions) < 2 or set(table.columns(by)) & set(table.origins):
        return _answer(table, metric, asked, margin, options)
    origin = table.origins[0]
    chosen = choose_runs(table, None, origin, **options).decisions
    parts = [part for part in table.per_decision() if part.decisions.keys() <= chosen.keys()]
    answers = [
        (
            ", ".join(part.rows[origin].dropna().unique()),
            _answer(part, metric, asked, margin, options),
        )
        for part in parts
    ]
    return _joined(answers, origin, _left_out(table))


def _answer(
    table: RunTable, metric: str | None, asked: _Question, margin: float | None, options: RunOptions
) -> pd.DataFrame:
    """Answer the table's own question if that is what is asked, and else the other."""
    own = table.decisions[min(table.decisions)] if table.decisions else None
    if own and not metric and own.log.metric in table.frame:
        metric = own.log.metric
    runs = choose_runs(table, metric, asked.by, asked.within, **options)
    if not own:
        return _answer_afterwards(runs, asked, margin, None)
    if not metric:  # No run has reported it yet.
        runs = replace(runs, metrics=[own.log.metric])
    if not _is_asked_by(own, asked, runs, options):
        return _answer_afterwards(runs, asked, margin, own)
    log = own.scaled(100 if own.log.metric in runs.percent else 1).log
    decision = Decision(
        replace(log, margin=margin or log.margin), False, code_objections(table, own)
    )
    shown = set(map(own.config_of.get, runs.frame.get("run_id", ())))
    notes = _left_out(table)
    if own.log.metric in runs.frame and "run_id" in runs.frame:
        groups = Groups(runs, runs.keys())
        group_of = dict(
            zip(map(own.config_of.get, runs.frame["run_id"]), groups.codes, strict=True)
        )
        pairs = [
            (group_of[a], group_of[b]) for a, b in own.comparisons if {a, b} <= group_of.keys()
        ]
        notes += audit.remarks(Cells(groups, own.log.metric), pairs)
    return _table(runs, decision, shown if options.get("where") else None, notes)


def _answer_afterwards(
    runs: RunTable, asked: _Question, margin: float | None, own: Decision | None
) -> pd.DataFrame:
    """Put a question to runs that were made for none, or for their `own`."""
    by, baseline, within, assume, first_look, max_seeds = asked
    if own and by is None and within is None:
        by, within = own.log.by, own.log.within
        if baseline is None and own.log.has_baseline:
            baseline = {name: own.log.keys[own.log.contests[0][0][1]][name] for name in by}
    pairs = Pairs(runs, by, baseline, within)
    cells = Cells(pairs.groups, runs.one_metric()).held_out
    log = _log_of(cells, pairs, margin, assume or (own.log.assume if own else "nothing"))
    objections = dict(zip(pairs.pairs, audit.audit(cells, pairs.pairs), strict=True))
    notes = [*audit.remarks(cells, pairs.pairs), *([_OTHER_QUESTION] if own else [])]
    if all(cells.by_folds(a, b, "auto") for a, b in pairs.pairs):
        decision = Decision(replace(log, assume="normal"), True, objections)
        return _table(runs, _by_folds(decision, cells), None, notes)
    as_planned = first_look is None and max_seeds is None
    if own and as_planned:
        sizes, log.max_seeds = own.planned_looks, own.log.max_seeds
    else:
        sizes = _look_sizes(first_look, max_seeds, max(map(len, log.scores)))
        log.max_seeds = sizes[-1]
    log.planned = sizes[-1]
    evenly = not (own and as_planned)
    log.looks = list(looks.design(log.assume, sizes, len(pairs.pairs), None, runs.level, evenly))
    return _table(runs, Decision(log, True, objections), None, notes)


def _by_folds(decision: Decision, cells: Cells) -> Decision:
    """Give the verdicts of `compare`'s corrected test, which more seeds hardly change."""
    pairs = [pair for contest in decision.log.contests for pair in contest]
    level = 1 - (1 - cells.groups.runs.level) / len(pairs)
    rows = families.judge(cells, pairs, "auto", level).rows[["n", "diff", "ci_low", "ci_high"]]
    tested = {}
    for (a, b), (n, diff, low, high) in zip(pairs, rows.itertuples(index=False), strict=True):
        found = Interval(n, diff, low, high, diff, side=(low > 0) - (high < 0))
        seeds = min(len(decision.log.scores[side]) for side in (a, b))
        tested[a, b] = Comparison(a, b, seeds, found, decision.rule.verdict(found), "decided")
    outcomes = [
        Outcome([tested[pair] for pair in contest], {}) for contest in decision.log.contests
    ]
    return replace(decision, tested=outcomes)


def code_objections(table: RunTable, own: Decision) -> dict[tuple[int, int], Objection | None]:
    """Return the audit's objection to the code behind each comparison of a sweep's question."""
    rows = table.rows[table.rows[STOPPING_RULE].notna()]
    numbers, texts = code_of(rows)
    if len(texts) < 2 or "run_id" not in rows:
        return {}
    versions: dict[int | None, set[str]] = defaultdict(set)
    for run_id, number in zip(rows["run_id"], numbers, strict=True):
        if run_id not in own.unused:
            versions[own.config_of.get(run_id)].add(texts[number])
    return {(a, b): audit.of_versions(versions[a] | versions[b]) for a, b in own.comparisons}


def _left_out(table: RunTable) -> list[str]:
    if not (count := (~table.rows[STOPPING_RULE].isin(table.decisions)).sum()):
        return []
    return [f"Left out: {plural(count, 'run')} from sources without `decide`."]


def _joined(answers: list[tuple[str, pd.DataFrame]], origin: str, notes: list[str]) -> pd.DataFrame:
    """Return the verdicts of several sweeps as one table, with their names in `origin`."""
    joined = pd.concat([p.assign(**{origin: n}) for n, p in answers], ignore_index=True)
    notes = ["The verdicts of each sweep hold together, and not those of all.", *notes]
    abouts = [About.of(part) for _, part in answers]
    captions = Caption.of(about.caption for about in abouts).sentences
    said = [
        f"{name}: {sentence}"
        for (name, _), about in zip(answers, abouts, strict=True)
        for sentence in about.conclusion
    ]
    return replace(
        abouts[0],
        keys=list(dict.fromkeys([origin, *(key for about in abouts for key in about.keys or ())])),
        caption=Caption.of([*dict.fromkeys(captions), *notes]),
        conclusion=[*said, *notes],
        test=" or ".join(dict.fromkeys(about.test for about in abouts)),
    ).attach(joined)


def _look_sizes(first: int | None, most: int | None, held: int) -> tuple[int, ...]:
    """Return the looks for runs that have up to `held` seeds, and may get more by hand."""
    first = 3 if first is None else first
    most = min(max(30, held), looks.MOST_SEEDS) if most is None else most
    if not 2 <= first <= most <= looks.MOST_SEEDS:
        raise AnalysisError(
            f"the first look ({first}) takes 2 seeds or more, and max_seeds ({most}) is from "
            f"there to {looks.MOST_SEEDS:,}"
        )
    if held > most:
        warn(f"these runs have {held:,} seeds. Those after {most:,} can only withdraw a verdict")
    return looks.every_seed(first, most)


def _is_asked_by(own: Decision, asked: _Question, runs: RunTable, options: RunOptions) -> bool:
    """Tell whether these arguments, and the runs' metric, leave a sweep's own question as it is."""
    if asked.assume not in (None, own.log.assume):
        return False
    if any(each is not None for each in asked._replace(assume=None)):
        return False
    if any(map(options.get, ("at_best", "take", "over", "select_on"))) or runs.level != looks.LEVEL:
        return False
    if any(each.column == "seed" for each in parse_where(runs.frame, options.get("where"))):
        return False
    return runs.metrics == [own.log.metric] and runs.sign(own.log.metric) == own.rule.sign


def _table(
    runs: RunTable, decision: Decision, shown: set[Any] | None, notes: list[str]
) -> pd.DataFrame:
    log, wording = decision.log, Wording(decision, runs.labels)
    contests = [
        [row for row in decision.shown(outcome) if shown is None or row.a in shown]
        for outcome in decision.outcomes
    ]
    if not (rows := [row for contest in contests for row in contest]):
        raise AnalysisError("these runs hold nothing that is compared with a baseline or the best")
    numbers = families.numbers_of(rows, log.assume).drop(columns="n_baseline")
    if any(row.objected for row in rows):
        numbers["withheld"] = [found and found.label for found in map(wording.objection, rows)]
    more = [seeds_in_all(decision, row) - row.seeds for row in rows]
    numbers["more_seeds"] = np.array(more, float)
    for suffix in ("", "_baseline"):
        counts = [absent_counts(decision, r.b if suffix else r.a, r.seeds) for r in rows]
        times = ["unreached"] if log.metric in runs.times else []
        for status in ("failed", "diverged", "missing", *times):
            numbers[status + suffix] = [count[status] for count in counts]
    numbers["baseline"], numbers["metric"] = [wording.name(row.b) for row in rows], log.metric
    better = "higher" if log.direction == "max" else "lower"
    subject = f"{runs.labels.name(log.metric)} ({better} is better)"
    test = families.name_of_test(log.assume, runs.level)
    caption = [families.diff_note(subject, numbers)]
    if decision.tested:
        test = f"Nadeau and Bengio's corrected t-test at {percent(1 - runs.level)}"
        caption.append(f"Verdicts are by {test} in all, which allows for folds that share data.")
    caption += families.design_notes(decision, runs.level)
    if not np.isnan(more).all():
        beyond = ", or inf if no look is likely to" if np.isinf(more).any() else ""
        caption.append(f"more_seeds: roughly how many more would decide it{beyond}.")
    keys = pd.DataFrame([log.keys[row.a] for row in rows], columns=[*log.within, *log.by])
    conclusion = wording.conclusion([contest for contest in contests if contest])
    about = About(test=test, conclusion=[*conclusion, *notes])
    return result(runs, keys, numbers, [*caption, *notes], log.within, about)


def _log_of(cells: Cells, pairs: Pairs, margin: float | None, assume: looks.Assume) -> DecisionLog:
    """Return a question to runs that were not made for it, with their scores but no looks yet."""
    runs, metric, groups = cells.groups.runs, cells.metric, cells.groups
    direction = "max" if runs.require_sign(metric) > 0 else "min"
    runs.require_seeds("a verdict")
    if len(pairs.comparable(cells)) < len(pairs.pairs):
        raise runs.refuse_incomparable(metric)
    by_seed = families.scores_by_seed(cells)
    for a, b in pairs.pairs:
        if not by_seed[a].keys() & by_seed[b].keys():
            raise AnalysisError(
                f"{pairs.name(a)} and {pairs.name(b)} share no seed, and verdicts pair by seed: "
                "use `compare`"
            )
    # Configurations that are compared, directly or through others, go through the same seeds.
    links = coo_array((np.ones(len(pairs.pairs)), np.transpose(pairs.pairs)), (len(groups),) * 2)
    linked = csgraph.connected_components(links, directed=False)[1]
    seeds: dict[int, set[int]] = {}
    for component, scores in zip(linked, by_seed, strict=True):
        seeds.setdefault(component, set()).update(scores)
    contests: dict[int, list[tuple[int, int]]] = {}
    blocks = group_codes(groups.keys, pairs.within)
    for index, (a, b) in enumerate(pairs.pairs):
        contests.setdefault(index if pairs.baseline else blocks[a], []).append((int(a), int(b)))
    return DecisionLog(
        metric=metric,
        direction=direction,
        margin=margin,
        max_seeds=0,
        by=pairs.by,
        within=pairs.within,
        has_baseline=bool(pairs.baseline),
        keys=[groups.settings(group) for group in range(len(groups))],
        contests=list(contests.values()),
        looks=[],
        planned=0,
        assume=assume,
        scores=[
            [own.get(seed, "missing") for seed in sorted(seeds[component]) if seed <= max(own)]
            for component, own in zip(linked, by_seed, strict=True)
        ],
    )
