"""Write the tables and plots of docs/reproduction.md from docs/vae/results.csv.

python -m benchmarks.vae_study [SWEEP_FOLDER...] [--tests]

The runs of the study's presets that these folders hold are first added to that file.
"""

import argparse
import functools
import itertools
import textwrap
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

import analysis
from analysis.output.references import Reference
from analysis.text import number, p_value
from benchmarks.pages import DOCS, DPI, fill, markdown
from sweeper.api import planned
from trainables.vae.metrics import LABELS

RESULTS = DOCS / "vae" / "results.csv"
PRESETS = ("likelihoods", "rate_distortion")  # between them they hold the runs of the others
FEW_SAMPLES = 100  # accepted where beta is not 1, since only the ELBO is published there
PRECISIONS = ["bfloat16", "float32"]
KEYS = ["dataset", "network", "trainable", "prior", "beta"]
ORIGIN = ["precision", "code_hash"]  # Runs that differ in these are neither pooled nor tested.
ACCURACIES = [f"test_acc_{setting}" for setting in ("5w1s", "5w5s", "20w1s", "20w5s")]
METRICS = ["test_nll", "test_neg_elbo", "test_rate", "test_distortion", *ACCURACIES]
ABOUT = ["val_nll", "val_acc_5w1s", "best_epoch", "steps", "device", "code_hash", "versions"]
DIRECTIONS = {"test_nll": "min", "test_neg_elbo": "min"} | dict.fromkeys(ACCURACIES, "max")
NLL_ALLOWANCE = {"omniglot": 1.5, "quickdraw": 3.0}  # nats above the paper's
ACCURACY_ALLOWANCE = 3.0  # points below
ALPHA = 0.05
PAPER_MARK = {"marker": "x", "color": "black", "zorder": 3, "label": "the paper's mean"}


class Claim(NamedTuple):
    verdict: str
    tests: str  # a Markdown table


@functools.cache
def study() -> pd.DataFrame:
    """Every run that the presets ask for, in either precision."""
    rows = []
    variants = [{}, {"iwae_samples": FEW_SAMPLES}]
    for variant, preset, precision in itertools.product(variants, PRESETS, PRECISIONS):
        with planned(preset, variant | {"precision": precision}) as plan:
            for config, seed in itertools.product(plan.configurations, plan.spec.seeds):
                run = {"run_id": plan.run_id(config, seed), "trainable": config.trainable}
                rows.append(run | config.params | {"seed": seed})
    runs = pd.DataFrame(rows).query("beta != 1 or iwae_samples != @FEW_SAMPLES")
    return runs[["run_id", *KEYS, "precision", "iwae_samples", "seed"]].drop_duplicates()


def add(folders: list[str]) -> None:
    found = analysis.load(*folders).query("status != 'failed'")
    found = found.reindex(columns=["run_id", "status", *METRICS, *ABOUT])
    if RESULTS.exists():
        found = pd.concat([found, pd.read_csv(RESULTS)[found.columns]]).drop_duplicates("run_id")
    study().merge(found).to_csv(RESULTS, index=False, float_format="%.7g")


def stored() -> pd.DataFrame:
    runs = pd.read_csv(RESULTS, dtype={"beta": float, "code_hash": str})
    runs = runs[[*KEYS, *ORIGIN, "seed", "status", *METRICS]]
    for key in KEYS[:-1]:
        runs[key] = pd.Categorical(runs[key], study()[key].unique())
    roles = dict.fromkeys([*KEYS, "precision"], "parameter") | dict.fromkeys(METRICS, "metric")
    labels = LABELS | {"precision": "Precision", "code_hash": "Code"}
    runs.attrs["sweeper"] = {"roles": roles, "directions": DIRECTIONS, "labels": labels}
    return runs


def largest_groups(runs: pd.DataFrame) -> pd.DataFrame:
    """Of each configuration, the runs of the precision and code that have the most seeds."""
    seeds = runs.groupby([*KEYS, *ORIGIN], observed=True)["seed"].transform("size")
    first = runs.assign(seeds=seeds).sort_values("seeds", ascending=False, kind="stable")
    origin = first.groupby(KEYS, observed=True)[ORIGIN].transform("first").reindex(runs.index)
    return runs[(runs[ORIGIN] == origin).all(axis=1)]


def our_models(table: pd.DataFrame) -> pd.DataFrame:
    """The table without the paper's rows for other methods, which have no prior."""
    return table[table.index.get_level_values(-1) != ""]


def beside_the_paper(runs: pd.DataFrame, metrics: list[str]) -> str:
    rows = ["network", "trainable", "prior", *ORIGIN]
    options = {"digits": 2, "best_per": rows, "reference": "vae_paper"}
    return analysis.render(our_models(analysis.table(runs, metrics, rows, **options)), "markdown")


def with_the_paper(runs: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """The summary of each cell, and as `paper` its published mean, if it has one."""
    paper, cells = Reference.of("vae_paper", metrics), analysis.summarize(runs, metrics, KEYS)
    figures = [
        paper.figure(cell["metric"], {key: cell[key] for key in KEYS})
        for cell in cells.to_dict("records")
    ]
    return cells.assign(paper=[float(text.partition(" ")[0] or "nan") for text in figures])


def targets(runs: pd.DataFrame) -> str:
    """Per dataset and metric, the cell that falls furthest short of the paper."""
    cells = with_the_paper(runs, ["test_nll", *ACCURACIES]).dropna(subset="paper")
    shortfalls = []
    for cell in cells.to_dict("records"):
        above, is_nll = cell["mean"] - cell["paper"], cell["metric"] == "test_nll"
        allowed = NLL_ALLOWANCE[cell["dataset"]] if is_nll else ACCURACY_ALLOWANCE
        shortfalls.append(cell | {"by": above if is_nll else -above, "allowed": allowed})
    rows = []
    for names, cells in pd.DataFrame(shortfalls).groupby(["dataset", "metric"], sort=False):
        worst = cells.loc[cells["by"].idxmax()]
        met = f"{(cells['by'] <= cells['allowed']).sum()} of {len(cells)}"
        where = ", ".join(worst[["network", "trainable", "prior"]])
        rows.append([*names, where, number(worst["by"], 2), f"{worst['allowed']:g}", met])
    header = [
        "dataset",
        "metric",
        "worst cell",
        "worse than the paper by",
        "target",
        "cells within",
    ]
    return markdown(header, rows, 3)


def verdict(shown_better: pd.Series, shown_worse: pd.Series) -> str:
    if shown_worse.any():
        return "Contradicted"
    if shown_better.all():
        return "Holds"
    return "Holds in part" if shown_better.any() else "Not shown"


def claim(runs: pd.DataFrame, metrics: list[str], by: str, favourite: str) -> Claim:
    """Paired tests of `favourite` against the other values of `by`, and what they amount to."""
    within = [key for key in [*KEYS[:-1], *ORIGIN] if key != by]
    rivals = runs.groupby(within, observed=True)[by]
    runs = runs[rivals.transform(lambda values: {favourite} < set(values)).astype(bool)]
    found = analysis.compare(runs, metrics, by, favourite, within=within, test="paired")
    better = found["diff"] * found["metric"].map(DIRECTIONS).map({"min": 1, "max": -1}) > 0
    shown = found["p_holm"] < ALPHA
    wins, losses = better & shown, ~better & shown
    rows = [
        [
            *(str(row[key]) for key in (*within, by, "metric", "n")),
            number(-row["diff"], 2),
            f"{number(-row['ci_high'], 2)} to {number(-row['ci_low'], 2)}" * (row["n"] > 1),
            p_value(row["p"]),
            ("**{}**" if row["p_holm"] < ALPHA else "{}").format(p_value(row["p_holm"])),
        ]
        for row in found.to_dict("records")
    ]
    header = [*within, "against", "metric", "seeds", "difference", "95% interval", "p", "p (Holm)"]
    untested = found["p"].isna().sum()
    caveat = f" With one seed, {untested} of them allow no test." if untested else ""
    summary = (
        f"{verdict(wins, losses)}. {favourite} has the better mean in {better.sum()} of "
        f"{len(found)} comparisons.{caveat} It is shown to be better in {wins.sum()} and worse in "
        f"{losses.sum()}."
    )
    indented = textwrap.fill(summary, 96, initial_indent="  ", subsequent_indent="  ")
    return Claim(indented, markdown(header, rows, len(within) + 2))


def seeds_beside_the_paper(runs: pd.DataFrame, metric: str) -> Figure:
    """Of one dataset. The plot's rows are the summary's, in the same order."""
    figure = analysis.plot_seeds(runs, metric, ["network", "trainable", "prior"])
    published = with_the_paper(runs, [metric])["paper"]
    figure.axes[0].scatter(published, [row - 0.1 for row in range(len(published))], **PAPER_MARK)
    figure.axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return figure


def elbo_by_beta(runs: pd.DataFrame) -> str:
    rows = ",".join(["dataset", *ORIGIN, "beta"])
    elbos = analysis.table(runs, "test_neg_elbo", rows, "prior", digits=2, best_per=rows)
    return analysis.render(elbos, "markdown")


def plots(runs: pd.DataFrame) -> str:
    links = []
    for metric in ("test_nll", "test_acc_5w1s"):
        seeds_beside_the_paper(runs, metric).savefig(
            DOCS / "vae" / f"omniglot_{metric}.png", dpi=DPI
        )
        links.append(f"![{LABELS[metric]}, seed by seed](vae/omniglot_{metric}.png)")
    return "\n".join(links)


def coverage(runs: pd.DataFrame) -> str:
    wanted = study()[[*KEYS, "seed"]].drop_duplicates()
    done = wanted.merge(runs[[*KEYS, "seed"]].drop_duplicates())
    return f"{len(done)} of the study's {len(wanted)} runs are done."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--tests", action="store_true", help="print every test behind a verdict")
    args = parser.parse_args()
    if args.folders:
        add(args.folders)
    runs = stored()
    elbo = runs[runs["beta"] == 1]
    claims = {
        "Pseudo-inputs is the best prior by NLL": claim(
            elbo, ["test_nll"], "prior", "pseudo_inputs"
        ),
        "It is the best at 5 ways and 1 shot": claim(
            elbo, ACCURACIES[:1], "prior", "pseudo_inputs"
        ),
        "MAML is better at 5 ways and 1 shot": claim(elbo, ACCURACIES[:1], "trainable", "maml_vae"),
    }
    lines = [coverage(runs), *(f"\n{name}:\n{found.verdict}" for name, found in claims.items())]
    print(*lines, sep="\n")
    if args.tests:
        print(*(f"\n{found.tests}" for found in claims.values()), sep="\n")
    shown = largest_groups(elbo)
    omniglot, quickdraw = (shown[shown["dataset"] == name] for name in ("omniglot", "quickdraw"))
    parts = {
        "verdicts": "\n".join(["```", "$ python -m benchmarks.vae_study", *lines, "```"]),
        "omniglot": beside_the_paper(omniglot, ["test_nll", "test_acc_5w1s"]),
        "few-shot": beside_the_paper(omniglot, ACCURACIES[1:]),
        "quickdraw": beside_the_paper(quickdraw, ["test_nll", "test_acc_5w1s", "test_acc_5w5s"]),
        "targets": targets(shown),
        "beta": elbo_by_beta(largest_groups(runs[runs["beta"] != 1])),
        "plots": plots(omniglot),
    }
    fill("reproduction.md", parts)


if __name__ == "__main__":
    main()
