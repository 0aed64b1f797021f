"""The four trainables from end to end."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.metrics import r2_score
from statsmodels.regression.linear_model import OLS

import sweeper
import trainables
from sweeper_common.curves import has_diverged
from sweeper_common.errors import InputError
from trainables.gp import config, sparse
from trainables.gp.baselines import GradientBoosting, LinearRegression
from trainables.gp.plot import plot_fits
from trainables.gp.trainable import ExactGp, SparseGp
from trainables.protocol import Training

SMALL = {"inducing_points": 6, "max_iterations": 25}
EVERY_KIND = [
    (SparseGp, SMALL | {"ard": True}),
    (SparseGp, SMALL | {"approximation": "spgp", "kernel": "matern12"}),
    (SparseGp, SMALL | {"approximation": "pp", "selection": "random", "kernel": "matern32"}),
    (SparseGp, SMALL | {"selection": "greedy", "candidates": 20, "inducing_points": 3}),
    (ExactGp, {"ard": True, "kernel": "matern52", "max_iterations": 25}),
    (LinearRegression, {}),
    (GradientBoosting, {"trees": 20, "min_leaf_rows": 3}),
]
ALL_ROWS = {"test_fraction": 0, "val_fraction": 0}


@pytest.mark.parametrize(("kind", "params"), EVERY_KIND)
@pytest.mark.slow
def test_runs_are_deterministic_and_exact_after_a_resume(kind, params):
    shown = trainables.check(kind, params | {"train_rows": 60}, max_steps=7)
    assert shown == ["deterministic", "exact after resume"]


@pytest.mark.parametrize(("kind", "params"), EVERY_KIND)
@pytest.mark.slow
def test_duplicate_rows_and_constant_columns_do_no_harm(kind, params, data, saved, train):
    inputs, targets = (torch.cat([part[:4]] * 20) for part in data)
    inputs = torch.cat([inputs, torch.full((80, 1), 0.1), inputs[:, :1]], dim=1)
    metrics, _, _ = train(kind, params | saved(inputs, targets + 0.01 * data[1]))
    assert not has_diverged(metrics, {})
    assert metrics["test_smse"] < (0.5 if params.get("selection") == "greedy" else 0.05)


def test_all_methods_share_a_seeds_split_and_scale_by_its_training_rows():
    first, *others = (kind(params, 3) for kind, params in EVERY_KIND)
    for other in others:
        np.testing.assert_equal((other.train, other.held_out), (first.train, first.held_out))
    assert first.train.inputs.mean(0) == pytest.approx(0, abs=1e-12)
    assert first.train.inputs.std(0) == pytest.approx(1)
    assert (LinearRegression({}, 4).held_out["test"].targets != first.held_out["test"][1]).any()


def test_linear_regression_and_its_scores_match_statsmodels(train):
    metrics, model, _ = train(LinearRegression, {})
    parts, _ = model.config.split(0)
    (x, y), (new, truth) = parts["train"], parts["test"]
    expected = OLS(y, np.c_[x, np.ones(len(x))]).fit().get_prediction(np.c_[new, np.ones(len(new))])
    mean, std = expected.predicted_mean, expected.se_obs
    np.testing.assert_allclose(model.predict(new), (mean, std**2))
    assert metrics["test_smse"] == pytest.approx(1 - r2_score(truth, mean))
    gain = norm.logpdf(truth, mean, std) - norm.logpdf(truth, y.mean(), y.std())
    assert metrics["test_snlp"] == pytest.approx(-gain.mean())


def test_the_stored_trees_predict_as_scikit_learn_does(train):
    metrics, model, _ = train(GradientBoosting, {"trees": 30, "max_leaves": 7, "shrinkage": 0.2})
    parts, _ = model.config.split(0)
    scaling, new = model.scaling, parts["test"].inputs
    reference = HistGradientBoostingRegressor(max_iter=30, max_leaf_nodes=7, learning_rate=0.2)
    expected = reference.fit(*scaling.rows(parts["train"])).predict(scaling.inputs(new))
    expected = scaling.target_mean + scaling.target_std * expected
    assert model.predict(new).mean == pytest.approx(expected, rel=1e-12)
    assert "test_snlp" not in metrics


def test_the_exact_gp_finds_scikit_learns_optimum_in_the_datas_units(data, saved, train):
    inputs, targets = 30 * data[0][:, :2].numpy() + 7, 5 * data[1].numpy() - 40
    metrics, model, _ = train(ExactGp, saved(inputs, targets) | ALL_ROWS | {"ard": True})
    kernel = 25 * kernels.RBF([30, 30]) + kernels.WhiteKernel()
    reference = GaussianProcessRegressor(kernel).fit(inputs, targets - targets.mean())
    assert metrics["objective"] == pytest.approx(reference.log_marginal_likelihood_value_, abs=1e-4)
    found = [model.signal_variance, *model.lengthscales, model.noise_variance]
    assert found == pytest.approx(np.exp(reference.kernel_.theta), rel=1e-2)
    mean, std = reference.predict(inputs[:5] + 3, return_std=True)
    np.testing.assert_allclose(model.predict(inputs[:5] + 3), (mean + targets.mean(), std**2), 1e-3)


@pytest.mark.slow
def test_the_bound_rises_at_every_step_and_is_best_with_learnt_inputs(data, saved, train):
    finals = []
    for selection in ("random", "greedy", "gradient"):
        params = saved(*data) | ALL_ROWS | SMALL | {"selection": selection, "ard": True}
        _, model, history = train(SparseGp, params | {"max_iterations": 60})
        bounds = [step["objective"] for step in history]
        assert bounds == sorted(bounds)
        finals.append(bounds[-1])
        distances = torch.cdist(torch.tensor(model.inducing_inputs), data[0]).min(1).values
        assert len(distances) == 6
        assert (distances < 1e-6).all() == (selection != "gradient")
    assert finals == sorted(finals)


@pytest.mark.slow
def test_snelsons_data_give_the_known_optimum(real_data, train):
    params = {"dataset": "snelson"} | ALL_ROWS
    exact, model, _ = train(ExactGp, params)
    assert exact["objective"] == pytest.approx(-55.565, abs=1e-3)
    assert [*model.lengthscales, model.noise_variance] == pytest.approx([0.597, 0.0796], rel=2e-3)
    variational, _, _ = train(SparseGp, params | {"inducing_points": 15})
    assert 0 < exact["objective"] - variational["objective"] < 0.02


@pytest.mark.parametrize("good_steps", [0, 1])
def test_a_failed_factorisation_is_a_diverged_run(monkeypatch, good_steps):
    training = Training(SparseGp, SMALL, 0)
    for _ in range(good_steps):
        assert not has_diverged(training.step(), {})
    monkeypatch.setattr(sparse, "JITTERS", (-2.0,))
    assert math.isnan(training.step()["objective"])
    assert training.step() is None
    assert has_diverged(training.finish(), {})
    assert training.weights() is None


def test_sizes_are_refused_before_any_run(saved, monkeypatch):
    many = saved(np.arange(7500.0)[:, None], np.arange(7500.0))
    with pytest.raises(InputError, match=r"at most 5,000 training rows, and there are 5,063"):
        config.ExactGpConfig.prepare([many])
    assert config.ExactGpConfig.prepare([many | {"train_rows": 5000}])
    with pytest.raises(InputError, match="inducing_points is 400, but there are 299 training rows"):
        config.SparseGpConfig.prepare([{"inducing_points": 400}])
    monkeypatch.setattr(config, "MAX_SPARSE_ENTRIES", 10_000)
    with pytest.raises(InputError, match="299 training rows × 50 inducing_points is over"):
        config.SparseGpConfig.prepare([{}])


def test_a_sweep_keeps_models_that_need_no_data_file(data, saved, tmp_path):
    params = saved(*data) | {"inducing_points": 5, "max_iterations": 10, "min_leaf_rows": 3}
    names = ["sparse_gp", "exact_gp", "linear_regression", "gradient_boosting"]
    spec = {"trainable": names, "params": params, "resources": {"gpu": 0}, "seeds": [2]}
    results = sweeper.run(spec, tmp_path / "out", in_process=True)
    assert list(results["status"]) == ["completed"] * 4
    assert "candidates" not in results
    parts, columns = config.DataConfig(dataset=params["dataset"], target="y").split(2)
    shuffled = pd.DataFrame(parts["test"].inputs, columns=columns)[columns[::-1]]
    (tmp_path / "data.parquet").unlink()
    for run in results.itertuples():
        model = sweeper.load_model(tmp_path / "out", run.run_id)
        error = 1 - r2_score(parts["test"].targets, model.predict(shuffled).mean)
        assert error == pytest.approx(run.test_smse)
    with pytest.raises(InputError, match=r"shape \(3,\), not \(rows, 3\)"):
        model.predict([1, 2, 3])


def test_the_presets_are_planned_without_torch():
    code = "import sweeper, sys\nfor name in ('gp_review', 'gp_inducing', 'gp_snelson'):"
    code += " print(sweeper.plan(name)['configs'])\nprint('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["20", "16", "8", "False"]


def test_the_plot_shows_the_data_the_fit_and_its_inducing_inputs(data, saved, train):
    params = saved(10 * data[0][:, :1], data[1]) | ALL_ROWS
    exact, model = train(ExactGp, params)[1], train(SparseGp, params | SMALL)[1]
    (axes,) = plot_fits((exact, {"vfe": model})).axes
    drawn = {line.get_label(): line.get_data() for line in axes.lines}
    assert sorted(drawn["training data"][1]) == pytest.approx(sorted(data[1].tolist()))
    assert drawn["inducing inputs"][0] == pytest.approx(model.inducing_inputs[:, 0])
    for label, fitted in (("sparse: mean ± 2 sd", model), ("exact: mean ± 2 sd", exact)):
        assert drawn[label][1] == pytest.approx(fitted.predict(drawn[label][0][:, None]).mean)


def fitted_to_levels(levels, file, train):
    """A model of a CSV file whose target is ten times the place of its level."""
    file.write_text(
        "kind,y\n" + "".join(f"{each},{10 * i}\n" for i, each in enumerate(levels)) * 20
    )
    return train(LinearRegression, {"dataset": str(file), "target": "y", "categorical": "kind"})[1]


@pytest.mark.parametrize(
    "levels", ["Ely Rye", "1 2", "1.0 2.0", "1 2.5", "01 02", "0.10 0.20", "FALSE TRUE", "a A"]
)
@pytest.mark.parametrize("dtype", [None, str])
def test_a_level_is_recognised_in_whatever_type_pandas_reads_it(levels, dtype, tmp_path, train):
    model = fitted_to_levels(levels.split(), tmp_path / "a.csv", train)
    rows = pd.read_csv(tmp_path / "a.csv", dtype=dtype)
    assert model.predict(rows[:2]).mean == pytest.approx([0, 10], abs=1e-6)
    # A gap belongs to no level.
    with_gap = model.predict(rows.reindex([0, 1, -1])).mean
    assert with_gap[:2] == pytest.approx([0, 10], abs=1e-6) and 1 < with_gap[2] < 9


def test_levels_that_are_one_number_must_come_as_text(tmp_path, train):
    model = fitted_to_levels(["3.1", "3.10"], tmp_path / "a.csv", train)
    with pytest.raises(InputError, match=r"3\.1 in 'kind' fits several levels: .* as text"):
        model.predict(pd.read_csv(tmp_path / "a.csv"))
    rows = pd.read_csv(tmp_path / "a.csv", dtype=str)[:2]
    assert model.predict(rows).mean == pytest.approx([0, 10], abs=1e-6)
