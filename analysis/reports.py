"""One HTML file with everything that a reviewer would ask about a sweep."""

import base64
import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Unpack

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from analysis import searches
from analysis.across_datasets import Benchmark, rank_methods
from analysis.comparisons import compare_runs
from analysis.conclusions import Review
from analysis.errors import AnalysisError, AnalysisWarning
from analysis.factorial import baselines_of, effects_frame
from analysis.inference.effects import Effects, axes_of, strata_of
from analysis.inference.results import About
from analysis.options import (
    Baseline,
    Metrics,
    ReadOptions,
    RunOptions,
    Test,
    command,
    only,
    several,
)
from analysis.output import findings, provenance, references
from analysis.output.effect_plots import draw_effects
from analysis.output.rank_plots import plot_ranks
from analysis.output.rendering import render
from analysis.output.report_plots import Plots
from analysis.output.search_plots import plot_importances, plot_search
from analysis.output.tables import overview
from analysis.readers.loading import load_history
from analysis.record import Sweep, is_sweep
from analysis.record.folder import Location
from analysis.record.runs import SOURCE_PATH
from analysis.record.variants import VARIANT
from analysis.run_table import RunTable
from analysis.schema import Names
from analysis.selection.choosing import with_metrics
from analysis.selection.curves import with_unfinished
from analysis.selection.reading import Source, listed
from analysis.selection.shortlist import shortlist
from analysis.text import Advice, Incomparable, plural, spelled
from sweeper_common.files import replacing
from sweeper_common.options import Option

MOST_PICTURES = 8  # configurations
FEWEST_DATASETS = 3  # for ranks


def _block(title: str, made: pd.DataFrame | Figure) -> dict[str, str]:
    if isinstance(made, pd.DataFrame):
        return {"title": title, "table": render(made, "html"), "latex": render(made, "latex")}
    image = io.BytesIO()
    made.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return {"title": title, "image": base64.b64encode(image.getvalue()).decode()}


@dataclass
class _Page:
    test: str
    tests: list[str] = field(default_factory=list)  # their names, for the methods
    sections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    omitted: list[str] = field(default_factory=list)

    def add(
        self, section: str, title: str, make: Callable[..., Any], *args: Any, **options: Any
    ) -> None:
        """Add a table or a figure, or else say why these runs do not allow it."""
        try:
            made = make(*args, **options)
        except AnalysisError as error:
            self.omitted.append(f"{title}: {error}")
        else:
            self.sections.setdefault(section, []).append(_block(title, made))


def _html_file(name: str) -> str:
    if Path(name).suffix.lower() not in (".html", ".htm"):  # It could be the source itself.
        raise AnalysisError("--out must end in .html")
    return name


@command("report", "Write one HTML file with findings, tables, plots, failures and methods.")
def report(
    source: Source,
    out: Annotated[
        Location, Option("Where to write.", metavar="FILE", parse=_html_file)
    ] = "report.html",
    *,
    history: pd.DataFrame | None = None,
    folders: Sequence[Location] = (),
    reference: references.Argument = None,
    metric: Metrics = None,
    by: Annotated[Names, several("Parameters to compare. Default: all that vary.")] = None,
    baseline: Baseline = None,
    test: Test = "auto",
    **options: Unpack[RunOptions],
) -> Path:
    """Write a self-contained page of findings, tables, plots, failures and methods. Return `out`.

    The table has every `metric`; comparisons and plots use the first. The page opens with the
    `findings`, and has the `effects` of the axes `by`, or of all. With `by` it also compares
    setting by setting. Learning curves, searches and pictures
    come from the source, unless `history` and `folders` give others. `reference` and `test` are as
    in `table`. `options` are the `RunOptions`.

    Raises `AnalysisError` if the comparison that `by` asks for cannot be made, and `OSError` if the
    file cannot be written; an earlier file then stays.
    """
    page = _Page(test)
    with _caveats() as caveats:
        review = Review(source, metric, by, baseline, test, options)
        runs, everything = _with_fixed_colours(review.runs), review.everything
        folders = list(filter(is_sweep, folders or everything.folders))
        if review.verdicts is not None:
            page.sections["Verdict"] = [
                _block("", review.verdicts) | {"text": " ".join(review.more)}
            ]
            page.tests.append(About.of(review.verdicts).test)
        effects = None if review.is_decided else review.effects
        if effects and effects.grid.axes[1:]:
            _add_effects(page, review, effects)
        results = overview(runs, reference, test=test, level=runs.level)
        page.sections["Results"] = [_block("", results)]
        if effects and not effects.grid.axes[1:]:
            _add_effects(page, review, effects)
        if effects and (by or not effects.grid.axes[1:]):
            own = with_metrics(runs, [effects.grid.metric])
            _add_comparison(page, own, runs.columns(by) or effects.grid.axes, baseline)
        plots = Plots(runs, review.metric, review.effects)
        drawn = list(plots.of_results())
        history = _history(source, folders, options) if history is None else history
        if history is not None:
            narrowed = any(options.get(name) for name in ("where", "select_on", "current"))
            drawn += plots.of_curves(history, unfinished=not narrowed)
        for title, draw in drawn:
            page.add("Plots", title, draw)
        _add_pictures(page, runs)
        page.omitted += review.omitted
        searched = [_add_search(page, runs, each) for each in folders if Sweep(each).searches()]
    template = resources.files("analysis.output").joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["spelled"] = functools.partial(spelled, formulas=runs.labels.formulas)
    text = environment.from_string(template).render(
        name=runs.name or "Sweep",
        counts=provenance.counts(everything),
        findings=review.sentences,
        notes=[note for note in runs.notes if not isinstance(note, Advice | Incomparable)],
        design=findings.design(runs),
        methods=findings.methods(everything, runs, page.tests, searched),
        caveats=caveats,
        page=page,
        failures=provenance.failures(everything),
        plural=plural,
        facts=provenance.facts(everything),
    )
    with replacing(Path(out)) as partial:
        partial.write_text(text, "utf-8", "backslashreplace")
    return Path(out)


@contextlib.contextmanager
def _caveats() -> Iterator[list[str]]:
    """Collect the analysis' warnings for the page, and then issue each warning once."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AnalysisWarning)
        yield messages
    for text, warning in {str(each.message): each for each in caught}.items():
        if warning.category is AnalysisWarning:
            messages.append(text)
        warnings.warn(warning.message, stacklevel=4)


def _with_fixed_colours(runs: RunTable) -> RunTable:
    """Make the methods categories, so that each has its colour even where another is absent."""
    if not (method := runs.method):
        return runs
    kind = {method: pd.CategoricalDtype(runs.methods)}
    return replace(runs, frame=runs.frame.astype(kind), rows=runs.rows.astype(kind))


def _add_effects(page: _Page, review: Review, effects: Effects) -> None:
    """Add the effects. With one axis they are comparisons, which have a table of their own."""
    runs, grid = review.runs, effects.grid
    if grid.axes[1:]:
        section, title = "Effects", f"What changes {runs.labels.name(grid.metric)}"
    else:
        section, title = "Comparisons", _title(grid.runs, grid.axes)
    page.add(section, title, draw_effects, effects, {}, bool(grid.axes[1:]))
    if grid.axes[1:]:
        page.add(section, "", effects_frame, effects)
        page.tests.append(effects.test)


def _title(runs: RunTable, by: list[str]) -> str:
    return f"{runs.labels.name(runs.metrics[0])} by {runs.labels.names(by)}"


def _add_comparison(page: _Page, runs: RunTable, by: list[str], baseline: Any) -> None:
    """Compare the values of `by` in each setting of the other axes, and across datasets."""
    strata = strata_of(runs, by, [])
    within = [name for name in (*strata, *axes_of(runs, by, strata)) if name not in by]
    first = runs.frame[by].sort_values(by).iloc[0].to_dict()
    rows = compare_runs(runs, by, first | baselines_of(runs, by, baseline), within, page.test)
    title = _title(runs, by)
    if by != [VARIANT] or runs.first_variant is None or baseline:  # Or the results show it.
        page.add("Comparisons", f"{title}, setting by setting" if within else "", lambda: rows)
    page.tests.append(f"{About.of(rows).test} ({title})")
    is_ranked = within == ["dataset"] and runs.frame["dataset"].nunique() >= FEWEST_DATASETS
    if runs.stopped or not is_ranked:  # Ranks do not allow for the stopping.
        return
    title += ", across datasets"
    try:
        ranked = rank_methods(Benchmark(runs, by, within), None, "wilcoxon")
    except AnalysisError as error:
        return page.omitted.append(f"{title}: {error}")
    page.sections.setdefault("Comparisons", []).append(
        _block(title, ranked) | {"text": " ".join(findings.rank_findings(runs, ranked))}
    )
    page.tests.append(f"{About.of(ranked).test} (across datasets)")
    page.add("Comparisons", "", plot_ranks, runs, runs.metrics[0], by, level=runs.level)


def _add_search(page: _Page, runs: RunTable, source: Location) -> str:
    """Add a folder's search, and return a sentence on it for the methods."""
    add = functools.partial(page.add, "Search", source=source, labels=runs.labels)
    add("Winners, in the search and on fresh seeds", searches.winners, level=runs.level)
    add("Best so far against the budget", plot_search, level=runs.level)
    add("Which parameters mattered", searches.importances)
    add("Which parameters mattered, plotted", plot_importances)
    return searches.method(source, runs.labels)


def _add_pictures(page: _Page, everyone: RunTable) -> None:
    """Add the pictures of each configuration's lowest seed, so that none is cherry-picked."""
    runs, keys = shortlist(everyone, MOST_PICTURES)
    frame, blocks = runs.export(), []
    if "run_id" not in frame:
        return
    by_seed = frame.sort_values("seed", kind="stable")
    firsts = (by_seed.drop_duplicates(keys) if keys else by_seed[:1]).sort_index()
    for folder in filter(is_sweep, runs.folders):
        own = firsts[firsts[SOURCE_PATH] == folder]
        found = Sweep(folder).pictures(own["run_id"])
        for run in own[own["run_id"].isin(found)].to_dict("records"):
            encoded = {k: base64.b64encode(png).decode() for k, png in found[run["run_id"]].items()}
            title = runs.labels.configuration({name: run[name] for name in [*keys, "seed"]})
            blocks.append({"title": title, "pictures": encoded})
    if blocks:
        notes = [note for note in runs.notes if note not in everyone.notes]
        page.sections["Pictures"] = [{"text": " ".join(notes)}, *blocks]


def _history(
    source: Source, folders: Sequence[Location], options: RunOptions
) -> pd.DataFrame | None:
    """Return the learning curves of a source's paths, or of a DataFrame's sweep folders."""
    paths = folders if isinstance(source, pd.DataFrame | RunTable) else listed(source)
    # A table of final results has no curves. What else is wrong has been said of its results.
    with contextlib.suppress(AnalysisError), warnings.catch_warnings(action="ignore"):
        reading = only(ReadOptions, options) | {"quiet": True}
        return with_unfinished(load_history(*paths, **reading)) if paths else None
    return None
