"""Commands that print results. pandas loads only once one of them runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import analysis
from sweeper.cli import results_figures
from sweeper.cli import results_options as opt

if TYPE_CHECKING:
    import pandas as pd


def register(app: typer.Typer) -> None:
    commands = (summary, compare, table, select, seeds_needed, aggregate)
    for command in (*commands, results_figures.plot, results_figures.report):
        app.command(rich_help_panel="Results")(command)


def _show(result: "pd.DataFrame", format: opt.Format) -> None:
    typer.echo(analysis.render(result, format).encode())  # UTF-8, whatever the locale


def _narrowed(
    frame: "pd.DataFrame", on: str | None, keys: list[str], where: opt.Names, **options: Any
) -> tuple["pd.DataFrame", opt.Names]:
    """The runs that --select-on leaves, and the conditions that are still to be applied."""
    if on is None:
        return frame, where
    return analysis.select(frame, on, keys, where=where, **options), None


def summary(
    sources: opt.Sources,
    metric: opt.Metrics = None,
    by: opt.By = None,
    where: opt.Where = None,
    interval: opt.IntervalOption = opt.Interval.t,
    level: opt.Level = 0.95,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """Mean, spread and interval over seeds, per configuration."""
    frame = opt.read(sources, ignore)
    _show(
        analysis.summarize(frame, metric, by, where=where, interval=interval, level=level), format
    )


def compare(
    sources: opt.Sources,
    metric: opt.Metrics = None,
    by: opt.By = None,
    baseline: opt.Baseline = None,
    within: opt.Within = None,
    where: opt.Where = None,
    select_on: opt.SelectOn = None,
    test: opt.TestOption = opt.Test.auto,
    level: opt.Level = 0.95,
    minimize: opt.Minimize = None,
    maximize: opt.Maximize = None,
    allow_test: opt.AllowTest = False,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """Differences from a baseline, or between all pairs, with corrected p-values."""
    directions: dict[str, Any] = {"minimize": minimize, "maximize": maximize}
    keys = [*(by or ()), *(within or ())]
    frame = opt.read(sources, ignore)
    frame, where = _narrowed(frame, select_on, keys, where, allow_test=allow_test, **directions)
    result = analysis.compare(
        frame,
        metric,
        by,
        baseline,
        within=within,
        where=where,
        test=test,
        level=level,
        **directions,
    )
    _show(result, format)


def table(
    sources: opt.Sources,
    metric: opt.Metrics = None,
    rows: Annotated[opt.Names, opt.names("Parameters down the side, or 'metric'.")] = None,
    cols: Annotated[opt.Names, opt.names("Parameters across the top, or 'metric'.")] = None,
    where: opt.Where = None,
    select_on: opt.SelectOn = None,
    interval: opt.IntervalOption = opt.Interval.t,
    level: opt.Level = 0.95,
    digits: Annotated[int | None, typer.Option(min=0, max=15, help="Decimal places.")] = None,
    best_per: Annotated[
        opt.Names, opt.names("Mark a best cell per value of these. Default: --cols.")
    ] = None,
    reference: opt.Reference = None,
    minimize: opt.Minimize = None,
    maximize: opt.Maximize = None,
    allow_test: opt.AllowTest = False,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """A table for a paper: mean ± interval, with the best marked."""
    from analysis.schema import split_names

    directions: dict[str, Any] = {"minimize": minimize, "maximize": maximize}
    keys = [key for key in split_names([*(rows or ()), *(cols or ())]) if key != "metric"]
    frame = opt.read(sources, ignore)
    frame, where = _narrowed(frame, select_on, keys, where, allow_test=allow_test, **directions)
    style: dict[str, Any] = {
        "interval": interval,
        "level": level,
        "digits": digits,
        "best_per": best_per,
        "reference": reference,
    }
    _show(analysis.table(frame, metric, rows, cols, where=where, **style, **directions), format)


def select(
    sources: opt.Sources,
    on: Annotated[str, opt.names("The validation metric to choose by.", "M")],
    metric: opt.Metrics = None,
    by: Annotated[opt.Names, opt.names("Choose one configuration per value of these.")] = None,
    where: opt.Where = None,
    level: opt.Level = 0.95,
    minimize: opt.Minimize = None,
    maximize: opt.Maximize = None,
    allow_test: opt.AllowTest = False,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """Choose each group's best configuration on validation, and report its test metric."""
    frame = opt.read(sources, ignore)
    chosen = analysis.select(
        frame, on, by, where=where, minimize=minimize, maximize=maximize, allow_test=allow_test
    )
    _show(analysis.summarize(chosen, metric, level=level), format)


def seeds_needed(
    sources: opt.Sources,
    metric: opt.Metric,
    difference: Annotated[float, opt.names("The smallest difference that matters.", "D")],
    by: opt.By = None,
    baseline: opt.Baseline = None,
    power: Annotated[float, typer.Option(help="The chance of detecting it.")] = 0.8,
    within: opt.Within = None,
    where: opt.Where = None,
    test: opt.TestOption = opt.Test.auto,
    level: opt.Level = 0.95,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """How many seeds it takes to detect a difference, from the spread so far."""
    design: dict[str, Any] = {
        "difference": difference,
        "power": power,
        "test": test,
        "level": level,
    }
    frame = opt.read(sources, ignore)
    _show(
        analysis.seeds_needed(frame, metric, by, baseline, within=within, where=where, **design),
        format,
    )


def aggregate(
    sources: opt.Sources,
    metric: opt.Metric,
    by: opt.By = None,
    across: Annotated[str, typer.Option(metavar="A,B", help="What to aggregate over.")] = "dataset",
    where: opt.Where = None,
    select_on: opt.SelectOn = None,
    level: opt.Level = 0.95,
    minimize: opt.Minimize = None,
    maximize: opt.Maximize = None,
    allow_test: opt.AllowTest = False,
    ignore: opt.Ignore = None,
    format: opt.FormatOption = opt.Format.terminal,
) -> None:
    """Interquartile mean and mean rank across datasets."""
    directions: dict[str, Any] = {"minimize": minimize, "maximize": maximize}
    frame, keys = opt.read(sources, ignore), [*(by or ()), across]
    frame, where = _narrowed(frame, select_on, keys, where, allow_test=allow_test, **directions)
    _show(
        analysis.aggregate(
            frame, metric, by, across=across, where=where, level=level, **directions
        ),
        format,
    )
