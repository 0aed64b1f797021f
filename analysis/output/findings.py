"""What a sweep found, and how, in sentences that an author can paste."""

import math
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from textwrap import shorten

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, listing
from analysis.inference.effects import Effect, Effects, strata_of
from analysis.inference.results import About
from analysis.labels import Labels, joined
from analysis.output import provenance
from analysis.run_table import RunTable, rows_with
from analysis.schema import count_groups, group_codes, has_phases, is_number
from analysis.selection.cells import Cells, Groups
from analysis.summaries import estimates
from analysis.text import ABSENCES, Advice, decimals_for, extent, label, number, percent, plural

_MOST_NAMED = 3  # So many values, or datasets, fit in a sentence.
_WORDS = {1: ("better", "worse"), -1: ("worse", "better"), 0: ("higher", "lower")}


def best(runs: RunTable, metric: str, effects: Effects | None) -> list[str]:
    """Return a sentence on the configuration with the best mean, or for each of a few datasets."""
    within = strata_of(replace(runs, metrics=[metric]), [], [])
    keys, labels, sign = runs.keys(without=within), runs.labels, runs.sign(metric)
    try:
        cells = Cells(Groups(runs, within + keys), metric)
    except AnalysisError:  # The table of results says what is wrong.
        return []
    strata, merit = group_codes(cells.groups.keys, within), cells.merit(sign or 1)
    leaders = pd.Series(merit)[np.isfinite(merit)].groupby(strata[np.isfinite(merit)]).idxmax()
    if not 0 < len(leaders) <= _MOST_NAMED:
        return []
    numbers, clauses = estimates(cells), []
    for group in leaders:
        row, settings = numbers.iloc[group], cells.groups.settings(group)
        places = _decimals(row["mean"], row["ci_high"] - row["mean"])
        mean, low, high = (number(row[name], places) for name in ("mean", "ci_low", "ci_high"))
        has_interval = math.isfinite(row["ci_low"])
        interval = f"{percent(runs.level)} interval {low} to {high}, " if has_interval else ""
        clause = f"{mean} ({interval}{plural(row['n'], 'seed')})"
        if name := labels.configuration({key: settings[key] for key in keys}):
            ties = np.sum(merit[strata == strata[group]] == merit[group]) - 1
            tied = f" (tied with {plural(ties, 'other')})" if ties else ""
            clause = f"{name}{tied}, with {clause}"
        if effects and not within and not effects.grid.axes[1:]:
            for each in (each for each in effects.main if not each.shown):
                own = {each.axes[0]: each.values[0]} | each.at
                if all(settings.get(key) == value for key, value in own.items()):
                    baseline = each.name(labels, each.baselines)
                    clause += f", though it is not shown to beat {baseline}"
        place = labels.configuration({key: settings[key] for key in within})
        clauses.append(f"{clause} for {place}" if place else clause)
    subject = f"mean {labels.name(metric)}"
    if keys:
        which = "configuration" if within else f"of the {len(cells.n):,} configurations"
        which += f" by {subject}"
        if cells.lost.any():
            which = f"configuration that lost no seed, by {subject},"
        subject = f"{'best' if sign else 'highest'} {which}"
    return [f"The {subject} is {'; and '.join(clauses)}."]


def what_matters(found: Effects, room: int) -> list[str]:
    """Return at most `room` sentences on the effects that are shown, the largest first."""
    labels, shown = found.grid.runs.labels, [each for each in found.effects if each.shown]
    ranked = []  # Each topic's importance, its sentence, and a clause for when there is no room.
    for own in _grouped((e for e in shown if e.kind == "effect"), lambda each: each.axes):
        share = max(np.nan_to_num(each.share) for each in own)
        ranked.append((share, _of_axis(found, own), f"{labels.names(own[0].axes)} matters"))
    largest = max((share for share, _, _ in ranked), default=0)
    flips, told = [each for each in shown if each.kind == "flip"], set()
    for one, other in zip(flips[::2], flips[1::2], strict=True):
        if (names := frozenset([*one.axes, *one.at])) not in told:
            told.add(names)
            axes, other_axes = labels.names(one.axes), labels.names(one.at)
            brief = f"the effect of {axes} changes sign with {other_axes}"
            ranked.append((largest, _of_flip(found, one, other), brief))
    crossed = (e for e in shown if e.kind == "interaction" and frozenset(e.axes) not in told)
    for own in _grouped(crossed, lambda each: each.axes):
        widest = max(own, key=lambda each: abs(each.tested.diff))
        brief = "the effect of {} depends on {}".format(*map(labels.name, widest.axes))
        ranked.append((widest.share, f"T{brief[1:]}{_of_interaction(found, widest)}.", brief))
    topics = [topic[1:] for topic in sorted(ranked, key=lambda topic: -topic[0])]
    briefs: list[str] = []
    if len(topics) > room:
        topics, briefs = topics[: room - 1], [brief for _, brief in topics[room - 1 :]]
    if rest := len(briefs[_MOST_NAMED:]):
        verb = "are" if rest > 1 else "is"
        briefs[_MOST_NAMED:] = [f"there {verb} {plural(rest, 'smaller effect')}"]
    sentences = [sentence for sentence, _ in topics]
    if briefs:
        sentences.append(f"{'Besides,' if topics else 'The runs show that'} {joined(briefs)}.")
    return sentences


def _of_axis(found: Effects, shown: list[Effect]) -> str:
    runs = found.grid.runs
    labels, metric = runs.labels, runs.labels.name(found.grid.metric)
    by_value = _grouped(shown, lambda each: each.name(labels))
    by_value.sort(key=lambda own: -max(abs(each.tested.diff) for each in own))
    clauses: list[str] = []
    than = f" than {shown[0].name(labels, shown[0].baselines)} in {metric}"
    for own in by_value[:_MOST_NAMED]:
        if len(found.seed_shares) > 1:
            size = _across_strata(found, own, "" if clauses else than)
        else:
            size = _word(found, own[0]) + ("" if clauses else than)
            size += f" by {_size(found, own[0], with_level=not clauses)}"
        clauses.append(f"{own[0].phrase(labels)} is {size}")
    if rest := len(by_value[_MOST_NAMED:]):
        clauses.append(f"{plural(rest, 'more value')} {'differ' if rest > 1 else 'differs'} too")
    settings = extent([each.settings for each in shown])
    averaged = ""
    if any(each.is_partial for each in shown):
        possible = extent([each.possible for each in shown])
        averaged = f", averaged over {settings} of the {possible} settings"
    elif settings != "1":
        averaged = f", averaged over {settings} settings"
    sentence = f"{joined(clauses)}{averaged}."
    return re.sub("^(leaving out|adding) ", lambda words: words[0].capitalize(), sentence)


def _across_strata(found: Effects, shown: list[Effect], than: str) -> str:
    within, labels, clauses = found.grid.within, found.grid.runs.labels, list[str]()
    subject = shown[0].axes, shown[0].name(labels)
    total = sum((each.axes, each.name(labels)) == subject for each in found.main)
    what = "datasets" if within == ["dataset"] else f"values of {labels.names(within)}"
    for own in _grouped(shown, lambda each: _word(found, each)):
        ends = sorted(own, key=lambda each: abs(each.tested.diff))
        sizes = " to ".join(dict.fromkeys(_numbers(each)[0] for each in (ends[0], ends[-1])))
        where = f"{len(own)} of {total} {what}" if own[1:] else labels.configuration(own[0].within)
        word = _word(found, own[0]) + ("" if clauses else than)
        clauses.append(f"{word} for {where} (by {sizes}{_unit(found)})")
    return " but ".join(clauses)


def _of_interaction(found: Effects, effect: Effect) -> str:
    """Return the first axis' effect at both values of the second, after a colon."""
    labels, axis = found.grid.runs.labels, effect.axes[1]
    if not effect.ends or np.isnan(effect.ends).any():
        return ""
    sides = [
        f"{number(abs(diff), _places(effect))}{_unit(found)} {'above' if diff > 0 else 'below'} "
        f"{effect.name(labels, effect.baselines)} with {labels.configuration({axis: value})}"
        for diff, value in zip(effect.ends, (effect.baselines[1], effect.values[1]), strict=True)
    ]
    place = f" for {labels.configuration(effect.within)}" if len(found.seed_shares) > 1 else ""
    return f"{place}: on average, {effect.phrase(labels)} scores {', and '.join(sides)}"


def _of_flip(found: Effects, one: Effect, other: Effect) -> str:
    labels = found.grid.runs.labels
    sides = [
        f"{_word(found, each)} by {_numbers(each)[0]}{_unit(found)} "
        f"with {labels.configuration(each.at)}"
        for each in (one, other)
    ]
    place = f" for {labels.configuration(one.within)}" if len(found.seed_shares) > 1 else ""
    return (
        f"The effect of {labels.names(one.axes)} changes sign{place}: against "
        f"{one.name(labels, one.baselines)}, {one.phrase(labels)} is {' but '.join(sides)}."
    )


def still_open(found: Effects) -> list[str]:
    """Return a sentence on the effects that are neither shown nor ruled out, and on absent runs."""
    labels, clauses = found.grid.runs.labels, []
    unsure = [each for each in found.main if not each.shown and each.verdict != "equivalent"]
    mattering = {name for each in found.effects if each.shown for name in (*each.axes, *each.at)}
    mattering |= {each.axes[0] for each in unsure if not each.is_tested}  # No gap bounds these.
    idle = [each for each in unsure if each.axes[0] not in mattering]
    if found.grid.axes[1:] and (by_axis := _grouped(idle, lambda each: each.axes)):
        names, gaps = labels.names(own[0].axes[0] for own in by_axis), _gaps(found, by_axis)
        if any(len({each.values for each in own}) > 1 for own in by_axis):
            gaps += " from the baseline"  # Two other values may be further apart.
        clauses.append(f"whether {names} {'matter' if by_axis[1:] else 'matters'} ({gaps})")
        unsure = [each for each in unsure if each.axes[0] in mattering]
    for own in _grouped(unsure, lambda each: (each.axes, each.objection, each.is_tested)):
        first, values = own[0], list(dict.fromkeys(each.phrase(labels) for each in own))
        if rest := len(values[_MOST_NAMED:]):
            values[_MOST_NAMED:] = [plural(rest, "other")]
        what = f"whether {joined(values)} {'differ' if values[1:] else 'differs'} from "
        what += first.name(labels, first.baselines)
        if len(found.seed_shares) > 1:
            places = list(dict.fromkeys(labels.configuration(each.within) for each in own))
            what += f" in {len(places)} cases" if places[1:] else f" for {places[0]}"
        elif found.grid.axes[1:]:
            what += " on average"
        why = first.objection.label if first.objection else "too few seeds"
        remark = _gaps(found, [own]) if first.is_tested else f"not tested: {why}"
        clauses.append(f"{what} ({remark})")
    if rest := len(clauses[_MOST_NAMED:]):
        clauses[_MOST_NAMED:] = [plural(rest, "more question")]
    if found.grid.cells.n.max(initial=0) < 2 and not any(each.objection for each in found.main):
        clauses = ["every difference, since a test takes two seeds or more"]
    if missing := found.grid.cells.absent["missing"].sum():
        clauses.append(f"{plural(missing, 'run')} without a result")
    return [f"Still open: {'; '.join(clauses)}."] if clauses else []


def _gaps(found: Effects, groups: list[list[Effect]]) -> str:
    """Return words for the largest difference that the intervals of each group allow."""
    widest = [max(own, key=lambda each: np.abs(each.tested[1:3]).max()) for own in groups]
    sizes = [number(np.abs(each.tested[1:3]).max(), _places(each)) for each in widest]
    gaps = "gaps" if sizes[1:] else "a gap"
    return f"the runs allow {gaps} of up to {joined(sizes)}{_unit(found)}"


def _grouped(effects: Iterable[Effect], key: Callable[[Effect], Hashable]) -> list[list[Effect]]:
    groups: dict[Hashable, list[Effect]] = {}
    for each in effects:
        groups.setdefault(key(each), []).append(each)
    return list(groups.values())


def _word(found: Effects, effect: Effect) -> str:
    return _WORDS[found.grid.runs.sign(found.grid.metric)][effect.tested.diff < 0]


def _unit(found: Effects) -> str:
    return " points" if found.grid.metric in found.grid.runs.percent else ""


def _places(effect: Effect) -> int:
    diff, low, high = effect.tested[:3]
    return _decimals(diff, (high - low) / 2)


def _decimals(value: float, half_width: float) -> int:
    """Return the places for a sentence, which shows fewer digits of an interval than a table."""
    if 1e-12 * abs(value) < half_width < math.inf:
        return -math.floor(math.log10(half_width / 3))
    return decimals_for(np.array([value]), np.array([half_width]))[0]


def _numbers(effect: Effect) -> list[str]:
    """Return the size of a difference that is shown, and the ends of its interval."""
    diff, *ends = np.abs(effect.tested[:3])
    return [number(value, _places(effect)) for value in (diff, *sorted(ends))]


def _size(found: Effects, effect: Effect, with_level: bool) -> str:
    diff, low, high = _numbers(effect)
    name = "interval " if effect.verdict else f"{percent(found.level)} interval "
    return f"{diff}{_unit(found)} ({name if with_level else ''}{low} to {high})"


def rank_findings(runs: RunTable, rows: pd.DataFrame) -> list[str]:
    """Return a sentence on the method with the best mean rank, from all the pairs of `rank`."""
    about = About.of(rows)
    own = rows[[a == about.pairs[0][0] for a, _ in about.pairs]]
    name = runs.labels.configuration(own[about.keys].to_dict("records")[0])
    beaten = own["baseline"][own["p_holm"] < 1 - runs.level].map(about.baselines)
    level = (own["baseline_rank"] == own["mean_rank"]).any()
    return [
        f"Across {own[['wins', 'ties', 'losses']].iloc[0].sum()} datasets, {name} "
        f"{'shares' if level else 'has'} the best mean rank ({own['mean_rank'].iloc[0]:.2f}), "
        f"and is shown to be better than {listing(beaten) or 'no other'} ({about.test})."
    ]


def lost_runs(everything: RunTable, labels: Labels) -> list[str]:
    """Return a sentence on the failed, diverged and blocked runs: what they share, and why."""
    rows = everything.rows
    masks = {status: rows_with(rows, "status", status) for status in ABSENCES[:2]}
    masks["had a parent that failed"] = rows_with(rows, "status", "blocked")
    counts = [f"{mask.sum():,} {status}" for status, mask in masks.items() if mask.any()]
    if not counts:
        return []
    lost = rows[np.any(list(masks.values()), axis=0)]
    sentence = f"Of {plural(len(rows), 'run')}, {joined(counts)}"
    keys = everything.keys()
    if len(lost) > 2 and rows["seed"].nunique() > 1:  # The seed may be what they share.
        keys = [*keys, "seed"]
    shared = {key: lost[key].iloc[0] for key in keys if lost[key].nunique(False) == 1}
    if name := labels.configuration(shared):
        sentence += f", {'all ' if len(lost) > 1 else ''}with {name}"
    kinds = provenance.failures(everything)
    if kinds and (cause := kinds[0]["cause"]):
        sentence += f" ({'most often ' if kinds[1:] else ''}{shorten(cause, 90, placeholder=' …')})"
    return [f"{sentence}."]


def design(runs: RunTable) -> dict[str, str]:
    """Return the values of each parameter that varies, under its label."""
    found, keys = {}, runs.keys()
    for key in keys:
        values = runs.frame[key].dropna().drop_duplicates().sort_values()
        found[runs.labels.name(key)] = listing(runs.labels.column(key, values), 8)
    return found


def methods(everything: RunTable, runs: RunTable, tests: list[str], searches: list[str]) -> str:
    """Return a paragraph on the seeds, selection, `tests`, software and compute behind `runs`."""
    frame, used = everything.rows, runs.frame
    configurations = plural(count_groups(frame, everything.schema.parameters), "configuration")
    sentences = [f"We made {plural(len(frame), 'run')} of {configurations}.", *searches]
    if not runs.schema.paired:
        sentences.append("Repeats have no recorded seed, and are treated as independent.")
    elif len(used):
        seeds = used["seed"].drop_duplicates().sort_values()
        listed = listing(map(label, seeds), 10)
        sentences.append(f"The results use {plural(len(seeds), 'seed')} ({listed}).")
    if lost := lost_runs(everything, runs.labels):
        sentences += [*lost, "These are counted beside each result that lacks them."]
    sentences += [note for note in runs.notes if not isinstance(note, Advice)]
    sentences.append(f"We report the mean over seeds with its {runs.interval_name}.")
    if names := "; ".join(dict.fromkeys(tests)):
        sentences.append(f"Differences are judged by a two-sided {names}.")
    for name, opening in (("versions", "The software was"), ("git_commit", "The code was commit")):
        if name in frame and len(found := frame[name].dropna().unique()):
            texts = [*map(label, found[:3]), *(["others"] if len(found) > 3 else [])]
            sentences.append(f"{opening} {'; or '.join(texts)}.")
    return " ".join(sentences + _compute(everything))


def _compute(everything: RunTable) -> list[str]:
    frame = everything.rows
    if not (has_phases(frame) and "duration" in frame and is_number(frame["duration"])):
        return []
    seconds = float(np.nansum(frame["duration"]))
    longer = (unit for unit in (("hours", 3600), ("minutes", 60)) if seconds >= 2 * unit[1])
    unit, size = next(longer, ("seconds", 1))
    devices = listing(frame["device"].dropna().unique()) if "device" in frame else ""
    where = f" on {devices}" if devices else ""
    return [f"The runs took {seconds / size:,.1f} {unit} in all{where}."]
