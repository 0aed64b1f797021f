"""The arguments that the commands on results share, and the reading of SOURCE."""

import warnings
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import analysis

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    terminal = "terminal"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    html = "html"


class Interval(StrEnum):
    t = "t"
    se = "se"
    std = "std"
    bootstrap = "bootstrap"


class Test(StrEnum):
    auto = "auto"
    paired = "paired"
    welch = "welch"


def names(help: str, metavar: str = "A,B") -> Any:
    """An option that takes names, separated by commas or by repeating it."""
    return typer.Option(help=help, metavar=metavar, show_default=False)


Names = list[str] | None
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Sweep folders or URIs, Ray Tune experiments, or Parquet or CSV tables with a seed.",
        show_default=False,
    ),
]
Metrics = Annotated[Names, names("Metrics. Default: the sweep's headline metrics.", "M")]
Metric = Annotated[str, names("The metric.", "M")]
By = Annotated[Names, names("Parameters to group by. Default: those that vary.")]
Within = Annotated[Names, names("Compare inside each value of these parameters.")]
Baseline = Annotated[str | None, names("The value of --by to compare with.", "VALUE")]
Where = Annotated[Names, names("Keep runs with beta=1, prior=mog,vamp, lr<1e-3, ...", "CONDITION")]
Reference = Annotated[
    str | None, names("Figures to set beside these: a CSV file, vae_paper or gp_review.", "TABLE")
]
Ignore = Annotated[Names, names("Columns to drop, such as one mistaken for a parameter.")]
Minimize = Annotated[Names, names("Metrics for which lower is better.", "M")]
Maximize = Annotated[Names, names("Metrics for which higher is better.", "M")]
SelectOn = Annotated[
    str | None, names("First keep each group's best configuration by this validation metric.", "M")
]
AllowTest = Annotated[bool, typer.Option("--allow-test", help="Insist on selecting by test.")]
Level = Annotated[float, typer.Option(help="Confidence level.")]
IntervalOption = Annotated[Interval, typer.Option(help="What the uncertainty is.")]
TestOption = Annotated[Test, typer.Option(help="auto pairs by seed if both have the same seeds.")]
FormatOption = Annotated[Format, typer.Option(help="csv has full precision.")]


def read(sources: list[str], ignore: Names, *, history: bool = False) -> "pd.DataFrame":
    from analysis.schema import find_columns

    with warnings.catch_warnings():  # the command says it again, of the runs that it uses
        warnings.filterwarnings("ignore", ".* versions of its code", analysis.AnalysisWarning)
        frame = (analysis.load_history if history else analysis.load)(*sources)
    return frame.drop(columns=find_columns(frame, ignore))
