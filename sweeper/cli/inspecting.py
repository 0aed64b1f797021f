"""`plan`, `status`, `list` and `check`: commands that change nothing."""

import functools
import itertools
import json
import logging
import sys
import time
from typing import Annotated, Any, Unpack

import typer

import analysis
import sweeper
from sweeper.cli.flags import SOME_FAILED, AsJson, Folder, Out, SpecArgument
from sweeper.messages import counted
from sweeper.options import CheckOptions, JobOptions, SpecOptions

_CONFIGS_SHOWN = 20
_COMMANDS_SHOWN = 40
_RUNS_ANALYSED = 100_000  # Beyond this, finding the best would make `status` slow.

log = logging.getLogger(__name__)


def plan(
    spec: SpecArgument, out: Out = None, as_json: AsJson = False, **options: Unpack[SpecOptions]
) -> None:
    """Check a spec, and show what it would run."""
    from sweeper import api
    from sweeper.planning import stacks

    with api.planned(spec, **options) as made:
        found = api.summarize_plan(made, out)
    if as_json:
        return print(json.dumps(found))
    for change in found["changes"]:
        log.info(f"note: {change}")
    print(made.summary())
    for each, stage in itertools.zip_longest(made.plans, found.get("stages", ())):
        if stage:
            print(_stage_line(stage))
        for config in each.configurations[:_CONFIGS_SHOWN]:
            tuned = f", tuning {', '.join(config.tuned)}" if config.tuned else ""
            print(f"  {each.label(config)}{tuned}")
        if len(each.configurations) > _CONFIGS_SHOWN:
            print(f"  and {len(each.configurations) - _CONFIGS_SHOWN:,} more")
    if found.get("stacks"):
        print("Trained as one:", *stacks.lines(found["stacks"]), sep="\n")
    if lines := found.get("commands"):
        print(f"In {made.spec.folder}:", *lines[:_COMMANDS_SHOWN], sep="\n  ")
        if len(lines) > _COMMANDS_SHOWN:
            print("  and so on: --json lists more")
    if expected := found.get("forecast"):
        print(_forecast_text(expected, bool(made.spec.decide and made.spec.decide.margin)))
    more = f", and up to {found['may_add']:,} more to decide" if found.get("may_add") else ""
    print(f"{counted(found['missing'], 'run')} missing from {found['out']}{more}")


def _stage_line(stage: "sweeper.StageSummary") -> str:
    each = f"{counted(stage['configs'], 'configuration')} × {counted(stage['seeds'], 'seed')}"
    each += f" for each parent from {' and '.join(stage['needs'])}" if stage["needs"] else ""
    return (
        f"{stage['name']}: {each} = {counted(stage['runs'], 'run')}, {stage['missing']:,} missing"
    )


def _forecast_text(forecast: dict[str, Any], has_margin: bool) -> str:
    """Return what `plan` says about the runs that `decide` will take, and the gaps it can find."""
    alike, clear = forecast["runs_if_alike"], forecast["runs_if_clear"]
    text = f"To decide, expect about {clear:,} runs if all gaps are large, and "
    if has_margin:
        text += "more the nearer they are to the margin."
    else:
        text += f"{alike:,} if there are none."
    if gap := forecast["gap"]:
        text += (
            f"\nA gap of {gap:g} standard deviations of a seed is found four times in five, and a "
            "smaller one if the seeds pair well."
        )
    return text


def status(
    out: Folder,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until the driver ends.")] = False,
    **options: Unpack[JobOptions],
) -> None:
    """Show how a sweep stands: running, finished or killed."""
    from sweeper.control.status import as_text

    shown = None
    while True:
        found = sweeper.status(out, **options)
        text = json.dumps(found) if as_json else as_text(found)
        if not as_json and 0 < found.get("completed", 0) <= _RUNS_ANALYSED:
            counts = found["completed"], found["failed"], found["diverged"]
            text += _best_so_far(found["out"], found["state"] == "finished", counts)
        if text != shown:
            if shown and sys.stdout.isatty() and not as_json:
                print("\x1b[H\x1b[2J", end="")  # This clears the screen.
            print(text, flush=True)
        shown = text
        if not watch or found["state"] not in ("running", "queued"):
            return
        time.sleep(2)


@functools.lru_cache(1)
def _best_so_far(out: str, is_finished: bool, counts: tuple[int, ...]) -> str:
    """Return lines on the best configurations. `counts` only tells the cache when to renew them."""
    from analysis.conclusions import Review
    from analysis.output import findings
    from analysis.record import Sweep

    try:
        if Sweep(out).planned_searches():
            return f"\n\n{analysis.render(analysis.winners(out), 'terminal')}"
        review = Review(out, None, None, None, "auto", {"current": True})
    except sweeper.InputError:  # An analysis command says what is wrong.
        return ""
    if review.is_decided:
        said = review.sentences[:1]
    else:
        said = findings.best(review.runs, review.metric, None) if review.metric else []
    return "".join(f"\n{'' if is_finished else 'So far: '}{sentence}" for sentence in said)


def list_() -> None:
    """Show the presets, the built-in trainables and their parameters."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 160, highlight=False)

    def show(title: str, rows: list[tuple[str, ...]]) -> None:
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(Text(title, "bold"), table, "")

    found = sweeper.catalog()
    show("Presets", list(found.presets.items()))
    for name, trainable in found.trainables.items():
        rows = [(key, str(p.default), p.description) for key, p in trainable.parameters.items()]
        show(f"{name}: {trainable.description}", [("parameter", "default", ""), *rows])


def check(
    trainable: Annotated[str, typer.Argument(help="file.py:attr, module:attr or a built-in.")],
    **options: Unpack[CheckOptions],
) -> None:
    """Check that a trainable is deterministic, and exact after a resume."""
    found = sweeper.check(trainable, **options)
    print(found.message)
    if not found.passed:
        raise typer.Exit(SOME_FAILED)
