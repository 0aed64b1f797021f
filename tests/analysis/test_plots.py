import io

import numpy as np
import pytest

import analysis
from analysis import AnalysisError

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
    assert (band.min(), band.max()) == (summary["ci_low"].min(), summary["ci_high"].max())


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
