import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import analysis
from analysis import AnalysisError
from analysis.record import Sweep, unfinished

VAE = "trainable=vae,beta=1"


def bars(axes):
    """The end points of every error bar, as (bar, end, xy)."""
    lines = [each for container in axes.containers for each in container.lines[2]]
    return np.array([segment for each in lines for segment in each.get_segments()])


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_curves_end_where_the_first_seed_stopped(study_folder):
    history = analysis.load_history(study_folder)
    figure = analysis.plot_curves(history, "val_loss", where=f"{VAE},prior=mog")
    mean, *single_seeds = figure.axes[0].lines
    runs = history.query("trainable == 'vae' and beta == 1 and prior == 'mog' and step <= 8")
    assert mean.get_ydata() == pytest.approx(runs.groupby("step")["val_loss"].mean().to_numpy())
    assert [line.get_xdata()[-1] for line in single_seeds] == [9, 10]
    summary = analysis.summarize(runs, "val_loss", "step")
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    ends = summary["ci_low"].min(), summary["ci_high"].max()
    assert (band.min(), band.max()) == pytest.approx(ends)


def test_parameter_plot_shows_the_summary_and_its_gaps(troubled):
    figure = analysis.plot_parameter(troubled, "test_loss", "beta", "prior", where="trainable=vae")
    summary = analysis.summarize(troubled, "test_loss", "prior,beta", where="trainable=vae")
    assert bars(figure.axes[0])[:, :, 1] == pytest.approx(summary[["ci_low", "ci_high"]].to_numpy())
    assert set(legend(figure)) == {"standard (1 failed)", "mog (1 missing)", "vamp (1 diverged)"}


def test_a_method_without_the_parameter_is_a_level_line(study):
    figure = analysis.plot_parameter(study, "test_acc", "inner_lr", where="beta=1,prior=mog")
    mean = study.query("trainable == 'vae' and beta == 1 and prior == 'mog'")["test_acc"].mean()
    assert any(list(line.get_ydata()) == pytest.approx([mean] * 2) for line in figure.axes[0].lines)


def test_tradeoff(study):
    options = {"along": "beta", "where": "trainable=vae,prior=mog"}
    axes = analysis.plot_tradeoff(study, "test_distortion", "test_rate", **options).axes[0]
    runs = study.query("trainable == 'vae' and prior == 'mog'")
    means = runs.groupby("beta")[["test_rate", "test_distortion"]].mean().to_numpy()
    assert axes.lines[0].get_xydata() == pytest.approx(means)
    assert [text.get_text() for text in axes.texts] == ["beta=1", "beta=2"]


def test_seeds_plot_has_every_run(study):
    points = analysis.plot_seeds(study, "test_loss").axes[0].collections[0].get_offsets()
    assert sorted(points[:, 0]) == sorted(study["test_loss"])


def test_differences_are_those_of_compare(study):
    arguments = (study, "test_loss", "prior", "standard")
    axes = analysis.plot_differences(*arguments, where=VAE).axes[0]
    rows = analysis.compare(*arguments, where=VAE)
    assert bars(axes)[:, :, 0] == pytest.approx(rows[["ci_low", "ci_high"]].to_numpy())


@pytest.mark.parametrize(("format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_odd_labels_can_be_drawn(plain, format, magic):
    runs = plain({"$\\broken{$": [1.0, 2], "_hidden": [2.0, 4]}).assign(lr=0.1)
    figure = analysis.plot_parameter(runs, "score", "lr", "model")
    assert "_hidden" in legend(figure)
    image = io.BytesIO()
    figure.savefig(image, format=format)
    assert image.getvalue().startswith(magic)


def test_plots_refuse_mixing_and_crowding(study, plain):
    with pytest.raises(AnalysisError, match="differ in trainable"):
        analysis.plot_parameter(study, "test_loss", "beta", "prior")
    with pytest.raises(AnalysisError, match="limit is 60"):
        analysis.plot_seeds(plain({f"m{i}": [i, i + 0.5] for i in range(61)}), "score")
    with pytest.raises(AnalysisError, match="load_history"):
        analysis.plot_curves(study, "val_loss")


@pytest.fixture
def candidates(sweep_of, make_run):
    rng = np.random.default_rng(0)
    points = [{"lr": lr, "wd": rng.random()} for lr in [*0.01 + rng.random(10) / 1e3, 0.1, 0.1]]
    runs = [make_run("net", 0, p, {"val_loss": p["wd"]}, phase="search") for p in points]
    return analysis.load(sweep_of(runs, seeds=[0]))


@pytest.mark.parametrize("by", [None, "trainable"])
def test_candidates_that_differ_in_other_parameters_are_not_joined(candidates, by):
    figure = analysis.plot_parameter(candidates, "val_loss", "lr", by, size=3.3)
    (points,) = (each.lines[0] for each in figure.axes[0].containers)
    assert points.get_linestyle() == "None" and len(points.get_xdata()) == 12
    assert "Points differ in wd too" in figure.caption
    figure.draw_without_rendering()
    boxes = [tick.get_window_extent() for tick in figure.axes[0].get_xticklabels()]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


@pytest.mark.slow
def test_a_figure_for_print_has_its_size_legible_text_and_real_fonts(study):
    options = {"size": "3.3x2.4", "log": "y", "caption": False, "labels": {"mog": "Mixture"}}
    figure = analysis.plot_parameter(
        study, "test_loss", "beta", "prior", panels="trainable", **options
    )
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert list(figure.get_size_inches()) == [3.3, 2.4] and b"/Type3" not in pdf.getvalue()
    assert {(axes.get_title(), axes.get_yscale()) for axes in figure.axes} == {
        ("vae", "log"),
        ("maml", "log"),
    }
    texts = {text.get_text(): text.get_size() for text in figure.findobj(Text) if text.get_text()}
    assert min(texts.values()) >= 7 and "Mixture" in texts and "Mean over" not in str(texts)
    for wrong, message in (({"size": "big"}, "inches"), ({"log": "y"}, "cannot be logarithmic")):
        with pytest.raises(AnalysisError, match=message):
            analysis.plot_seeds(study, "test_loss", **wrong)


def test_two_curves_against_a_column_of_the_history(study_folder):
    history = analysis.load_history(study_folder).query("step <= 8")
    history = history.assign(
        train_loss=history["val_loss"] - 1, time=history["step"] * (1 + history["seed"])
    )
    history.attrs["sweeper"]["roles"] |= {"time": "metric"}
    figure = analysis.plot_curves(
        history, "train_loss,val_loss", x="time", where=f"{VAE},prior=mog"
    )
    train, val = (line for line in figure.axes[0].lines if line.get_linewidth() > 1)
    assert list(val.get_xdata()) == [3, 4, 5, 6, 7, 8]  # The time that all three seeds cover.
    assert val.get_ydata() - train.get_ydata() == pytest.approx(1)
    assert legend(figure) == ["train_loss", "val_loss"] and figure.axes[0].get_ylabel() == "loss"


@pytest.mark.parametrize("finished", [0, 2])
def test_an_unfinished_run_is_drawn_outside_the_mean(sweep_of, make_run, finished, tmp_path):
    steps = [{"val_loss": 2.0}, {"val_loss": 1.0}]
    folder = sweep_of(
        [make_run("net", s, {"k": 1}, steps[-1], history=steps) for s in range(finished)]
    )
    going = unfinished.UnfinishedRun(
        "id", "net", 2, "grid", {"k": 1}, {"val_loss": [(1, 9), (5, 7)]}
    )
    Sweep(folder).write_unfinished(going)
    history = analysis.with_unfinished(analysis.load_history(folder))
    mean, single = analysis.plot_curves(history, "val_loss").axes[0].lines
    assert list(mean.get_ydata()) == [2, 1][:finished] and single.get_xydata().tolist() == [
        [1, 9],
        [5, 7],
    ]
    analysis.report(analysis.load(folder), tmp_path / "r.html", history=history)
    assert 'alt="val_loss while training"' in (tmp_path / "r.html").read_text("utf-8")


def test_a_heatmap_has_the_means_and_flags_absent_seeds(troubled):
    axes = analysis.plot_heatmap(
        troubled, "test_loss", "beta", "prior", where="trainable=vae"
    ).axes[0]
    means = analysis.summarize(troubled, "test_loss", "prior,beta", where="trainable=vae")["mean"]
    assert list(axes.collections[0].get_array().ravel()) == list(means)
    assert [text.get_text().endswith("*") for text in axes.texts] == [True, False] * 3


def test_each_run_is_drawn_under_its_id_also_if_it_failed(sweep_of, make_run):
    runs = [
        make_run("net", s, {"k": 1}, {"val_loss": s}, history=[{"val_loss": 9}, {"val_loss": s}])
        for s in range(3)
    ]
    runs[1].status = "failed"
    axes = analysis.plot_curves(sweep_of(runs), "val_loss", each_run=True).axes[0]
    drawn = {line.get_gid(): list(line.get_ydata()) for line in axes.lines}
    assert drawn == {run.run_id: [9, run.seed] for run in runs} and not axes.collections


@pytest.mark.filterwarnings("ignore:bootstrap intervals are too narrow")
@pytest.mark.parametrize("interval", ["t", "se", "std", "bootstrap"])
def test_a_band_ends_in_the_interval_of_the_summary(interval):
    rng = np.random.default_rng(0)
    rows = [(f"r{seed}", seed, step, rng.random()) for seed in range(7) for step in (1, 2, 3)]
    history = pd.DataFrame(rows, columns=["run_id", "seed", "step", "loss"])
    figure = analysis.plot_curves(history, "loss", interval=interval)
    xs, ys = figure.axes[0].collections[0].get_paths()[0].vertices.T
    last = analysis.summarize(history, "loss", interval=interval).iloc[0]
    assert np.unique(ys[xs == 3]) == pytest.approx([last["ci_low"], last["ci_high"]])
