"""The tests behind every p-value and every mark, so that all outputs give one verdict.

A fixed number of seeds gets t-tests. Where `decide` has chosen the seeds, the sweep's own
comparisons get their verdicts. Any other gets a repeated interval at the last look that both sides
have reached, which holds whatever made them stop there.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.decisions import Decision
from analysis.errors import AnalysisError, listing
from analysis.inference import audit
from analysis.inference.contrasts import Scores, Tested
from analysis.inference.pairs import Samples
from analysis.record.runs import STOPPING_RULE
from analysis.selection.cells import Cells
from analysis.stats import fixed
from analysis.stats.audit import Objection
from analysis.stats.looks import LEVEL, Assume, design
from analysis.stats.sequential import Comparison, Pair, Rule, Score
from analysis.text import Advice, percent, plural

_TEST_NAMES = {
    "paired": "paired t-test",
    "welch": "Welch's t-test",
    "corrected": "Nadeau and Bengio's corrected t-test",
}
_WITHOUT_DIRECTION = {"better": "higher", "worse": "lower"}
_MOST_LOOKS_LISTED = 8


class Family(NamedTuple):
    """Tests that are corrected together.

    `rows` has for each pair n, n_baseline, diff, ci_low, ci_high, and either p and p_holm or a
    verdict. `caption` has sentences for the reader, and `name` the test in a few words.
    """

    rows: pd.DataFrame
    caption: list[str]
    name: str


def outcomes(rows: pd.DataFrame, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows of a `Family` that were tested, and that show a difference."""
    if "verdict" in rows:
        differs = ~rows["verdict"].isin(["equivalent", "undecided"])
        return rows["ci_low"].notna().to_numpy(), differs.to_numpy()
    return rows["p_holm"].notna().to_numpy(), (rows["p_holm"] < 1 - level).to_numpy()


def judge(cells: Cells, pairs: Sequence[Pair], test: str, level: float) -> Family:
    """Test each pair (a, b) of groups that the audit allows, with a correction over all of them.

    Raises `AnalysisError` if these runs do not allow the `test`.
    """
    cells = cells.held_out
    objections = audit.audit(cells, pairs, test)
    # More seeds add next to nothing to the corrected test, so it is immune to when they stopped.
    if cells.groups.runs.decisions and not all(cells.by_folds(a, b, test) for a, b in pairs):
        family = _sequential(cells, pairs, test, level)
        family = family._replace(rows=audit.withhold(family.rows, objections))
    else:
        family = _fixed(cells, pairs, test, level, objections)
    caption = [*family.caption, *audit.reasons(objections), *audit.remarks(cells, pairs)]
    caption += audit.item_remarks(cells.groups.runs, cells.metric, family.rows)
    return family._replace(caption=list(dict.fromkeys(caption)))


def _sequential(cells: Cells, pairs: Sequence[Pair], test: str, level: float) -> Family:
    """Judge each pair by the rule of the sweep that it comes from."""
    runs = cells.groups.runs
    rules = cells.groups.sets_of(runs.rows[STOPPING_RULE].to_numpy())
    places: dict[str, list[int]] = {}
    for place, (a, b) in enumerate(pairs):
        known = (rules[a] | rules[b]) & runs.decisions.keys()
        places.setdefault(min(known or runs.decisions), []).append(place)
    parts = [
        _by_rule(runs.decisions[rule], cells, [pairs[i] for i in own], test, level)
        for rule, own in places.items()
    ]
    rows = pd.concat(p.rows.set_axis(own) for p, own in zip(parts, places.values(), strict=True))
    caption = [sentence for part in parts for sentence in part.caption]
    if parts[1:]:
        caption.append("The verdicts of each sweep hold together, and not those of all.")
    return Family(rows.sort_index(), caption, " or ".join(dict.fromkeys(p.name for p in parts)))


def _fixed(
    cells: Cells, pairs: Sequence[Pair], test: str, level: float, objections: list[Objection | None]
) -> Family:
    """Make t-tests for a fixed number of seeds, with Holm's correction."""
    runs = cells.groups.runs
    samples = [Samples.of(cells, a, b, test) for a, b in pairs]
    if runs.items:
        scores = (Scores(cells, pair, s.paired) for pair, s in zip(pairs, samples, strict=True))
        rows = pd.DataFrame([each.difference(level) for each in scores], columns=Tested._fields)
    else:
        found = [each.difference(level) for each in samples]
        rows = pd.DataFrame(found, columns=fixed.Difference._fields)
    rows.insert(0, "n", [len(each.a) for each in samples])
    rows = audit.withhold(rows, objections)
    rows.insert(5, "p_holm", fixed.holm(rows["p"].to_numpy(float)))
    rows["test"] = [each.test for each in samples]
    rows["n_baseline"] = [len(each.b) for each in samples]
    tested = rows["p"].notna().to_numpy()
    used = [name for kind, name in _TEST_NAMES.items() if (rows["test"][tested] == kind).any()]
    by_welch = tested & (rows["test"] == "welch").to_numpy()
    caption: list[str] = []
    if not runs.schema.paired:
        caption += ["Runs without a seed cannot be paired.", Advice("--seed-column names one.")]
    elif test == "auto" and (lost := _lost_pairings(cells, pairs, by_welch)):
        caption += [
            f"In {plural(lost, 'pair')} one side lacks a seed of the other, so the test is "
            "Welch's, which is often weaker.",
            Advice(f"{_how_to_complete(cells)}--test paired keeps only the shared seeds."),
        ]
    if runs.over_folds and test in ("paired", "welch"):
        caption += [
            "The tests cover the luck of the seeds on these folds, not that of the data.",
            Advice("--test corrected covers both."),
        ]
    name = f"{' or '.join(used) or 't-test'}{' over seeds and items' if runs.items else ''}"
    name += f" at {percent(1 - level)}"
    if tested.sum() > 1:
        name += f", with Holm's correction for {plural(tested.sum(), 'pair')}"
    return Family(rows, caption, name)


def _how_to_complete(cells: Cells) -> str:
    """A seed that diverged would only do so again, and another tool's runs cannot be resumed."""
    if not cells.groups.runs.is_sweep:
        return ""
    if cells.absent["failed"].any():
        return "After a fix, `sweeper resume --retry-failed` runs the failed seeds. "
    return "`sweeper resume` runs the missing seeds. " if cells.absent["missing"].any() else ""


def _lost_pairings(cells: Cells, pairs: Sequence[Pair], tested: np.ndarray) -> int:
    """Count the tested pairs that share some of their seeds, but not all."""
    seeds = {group: set(cells.seeds(group).tolist()) for group in np.unique(pairs)}
    shares_some = [seeds[a] != seeds[b] and bool(seeds[a] & seeds[b]) for a, b in pairs]
    return int(np.sum(tested & np.array(shares_some, bool)))


def _by_rule(
    decision: Decision, cells: Cells, pairs: Sequence[Pair], test: str, level: float
) -> Family:
    """Return the verdict on each pair of groups. Raises `AnalysisError` for an unpaired `test`."""
    if test not in ("auto", "paired"):
        raise AnalysisError("`decide` chose these seeds, so only its paired tests hold for them")
    configs = own_configurations(decision, cells) if level == LEVEL else {}
    decision = decision.scaled(cells.scale)
    log, sign = decision.log, cells.groups.runs.sign(cells.metric)
    own = [decision.comparisons.get((configs.get(a, -1), configs.get(b, -1))) for a, b in pairs]
    caption = [*design_notes(decision, level), *decision.caveats] if any(own) else []
    if others := own.count(None):
        looks = design(log.assume, decision.planned_looks, others, None, level)
        rule, by_seed = Rule(log.assume, looks, log.max_seeds, sign or 1), scores_by_seed(cells)
        for place, (a, b) in enumerate(pairs):
            own[place] = own[place] or _at_last_look(rule, by_seed[a], by_seed[b])
        caption.append(
            "Pairs that `decide` was not asked about are judged at the last look that both "
            f"reached. For each metric, these hold together at {percent(level)} over all looks."
        )
    if any(cells.n[a] != cells.n[b] for a, b in pairs):
        caption.append("A pair is judged on the seeds that it shares, not by its cells' means.")
    rows = numbers_of([comparison for comparison in own if comparison], log.assume)
    if not sign:
        rows["verdict"] = rows["verdict"].replace(_WITHOUT_DIRECTION)
    return Family(rows, caption, name_of_test(log.assume, level))


def diff_note(subject: str, rows: pd.DataFrame) -> str:
    """Return a sentence on what the column `diff` of these rows is."""
    if "mean_diff" not in rows:
        return f"diff: {subject} of the row minus the baseline, over n seeds."
    return (
        f"diff: {subject} of the row minus the baseline in a typical run (Hodges–Lehmann), over n "
        "seeds. mean_diff: the same on average."
    )


def name_of_test(assume: Assume, level: float) -> str:
    """Return the test in a few words, for a legend."""
    test = "paired t-test" if assume == "normal" else "signed-rank test"
    return f"group sequential {test} at {percent(1 - level)}"


def shared_merit(
    decision: Decision, cells: Cells, fields: Sequence[np.ndarray], merit: np.ndarray
) -> np.ndarray:
    """Return each group's mean over the shared seeds, or -inf if it was eliminated."""
    merit, sign = merit.copy(), cells.groups.runs.sign(cells.metric)
    configs = own_configurations(decision, cells)
    losses = [(c.a, c.b) for c in decision.comparisons.values() if c.verdict == "worse"]
    for field in fields:
        group_of = {configs[group]: group for group in field if group in configs}
        merit[[group_of[a] for a, b in losses if a in group_of and b in group_of]] = -np.inf
        left = field[np.isfinite(merit[field])]
        if len(left) and len(shared := reduce(np.intersect1d, map(cells.seeds, left))):
            values = [cells.values(group)[np.isin(cells.seeds(group), shared)] for group in left]
            merit[left] = sign * np.mean(values, axis=1)
    return merit


def own_configurations(decision: Decision, cells: Cells) -> dict[int, int]:
    """Return the question's configuration for each group that holds just its scores."""
    runs, log = cells.groups.runs, decision.log
    sign = runs.sign(cells.metric)
    if cells.metric != log.metric or sign != decision.rule.sign or "run_id" not in runs.frame:
        return {}
    configs = map(decision.config_of.get, runs.frame["run_id"])
    found = {int(g): c for g, c in zip(cells.groups.codes, configs, strict=True) if c is not None}

    def intact(group: int, config: int) -> bool:
        """A filter on seeds, or an option that changes values, asks another question."""
        counted = zip(log.run_ids[config] or (), log.scores[config], strict=False)
        used = [s for run_id, s in counted if run_id not in decision.unused]
        values = [score * cells.scale for score in used if not isinstance(score, str)]
        return bool(np.isin(values, cells.values(group)).all())

    return {group: config for group, config in found.items() if intact(group, config)}


def scores_by_seed(cells: Cells) -> list[dict[int, Score]]:
    """Return each group's score for each code of a seed that it has a row for."""
    groups, words = cells.groups, np.empty(len(cells.groups.codes), object)
    for why, rows in cells.absent_rows.items():
        words[rows] = why
    scores: list[dict[int, Score]] = [{} for _ in range(len(groups))]
    for group, seed, word in zip(groups.codes, groups.seeds.tolist(), words, strict=True):
        scores[group][seed] = word
    for group, own in enumerate(scores):
        own.update(zip(cells.seeds(group).tolist(), cells.values(group).tolist(), strict=True))
    return scores


def numbers_of(comparisons: Sequence[Comparison], assume: Assume) -> pd.DataFrame:
    """Return n, n_baseline, diff, ci_low, ci_high, for ranks mean_diff, and the verdict of each."""
    columns = ["n", "diff", "ci_low", "ci_high", *(["mean_diff"] if assume == "nothing" else [])]
    rows = pd.DataFrame([c.found[: len(columns)] for c in comparisons], columns=columns)
    rows.insert(1, "n_baseline", rows["n"])
    return rows.assign(verdict=[comparison.verdict for comparison in comparisons])


def design_notes(decision: Decision, level: float) -> list[str]:
    """Return sentences on what the intervals and verdicts mean."""
    log, rule = decision.log, decision.rule
    seeds = [look.seeds for look in rule.allowed if look.alpha or look.alpha_best]
    notes = []
    if seeds:
        looks = f"looks at {listing(seeds, _MOST_LOOKS_LISTED)}"
        if len(seeds) > _MOST_LOOKS_LISTED:
            looks = f"{len(seeds)} looks from {seeds[0]} to {seeds[-1]}"
        count = plural(sum(map(len, log.contests)), "comparison")
        over = f"at {percent(level)}, over {count} and {looks} seeds"
        notes.append(
            f"Verdicts hold together {over}. The intervals that name the best "
            "are not corrected for the number of its rivals."
            if rule.looks[-1].alpha_best
            else f"Verdicts and the intervals of differences hold together {over}."
        )
    if log.margin:
        notes.append(f"equivalent: inside ±{log.margin:g}.")
    return notes


def _at_last_look(rule: Rule, a: dict[int, Score], b: dict[int, Score]) -> Comparison:
    end = min(max(a, default=-math.inf), max(b, default=-math.inf))
    seeds = sorted(seed for seed in a.keys() | b.keys() if seed <= end)
    scores = [[side.get(seed, "missing") for seed in seeds] for side in (a, b)]
    return rule.apply_once([(0, 1)], scores).comparisons[0]
