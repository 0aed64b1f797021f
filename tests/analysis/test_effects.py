import itertools
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.multitest import multipletests

import analysis
from analysis.stats.fixed import holm
from benchmarks import effects as simulated

AXES = {"m": ["a", "b"], "prior": ["p", "q", "r"], "lr": [0.1, 0.3]}


def grid(truth=lambda **_: 0, axes=AXES, seeds=5, noise=1.0, **about):
    rng = np.random.default_rng(1)
    cells = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    frame = pd.DataFrame(
        cell | {"seed": seed, "y": truth(**cell) + noise * (seed + rng.normal())}
        for cell in cells
        for seed in range(seeds)
    )
    roles = dict.fromkeys(axes, "parameter") | {"y": "metric"}
    frame.attrs["sweeper"] = {"roles": roles, "directions": {"y": "max"}} | about
    return frame


def additive(m, prior, lr):
    return 3 * (m == "b") + 2 * (prior == "r") + lr


def row(found, parameter, value=None):
    rows = found[found["parameter"] == parameter]
    [only] = (rows if value is None else rows[rows["value"] == value]).itertuples()
    return only


def test_a_balanced_grid_agrees_with_statsmodels():
    runs = grid(additive)
    found = analysis.effects(runs, all_interactions=True)
    assert " ".join(found).startswith("parameter value baseline n diff ci_low ci_high p_holm share")
    repeated = AnovaRM(runs, "y", "seed", list(AXES)).fit().anova_table["Pr > F"]
    for ours, theirs in (("m", "m"), ("lr", "lr"), ("m × lr", "m:lr")):
        assert row(found, ours).p == pytest.approx(repeated[theirs])
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": runs["seed"]}, "use_t": True}
    fit = smf.ols("y ~ m + prior + C(lr)", runs).fit(**clustered)
    assert row(found, "prior", "r").diff == pytest.approx(fit.params["prior[T.r]"])
    squares = anova_lm(smf.ols("y ~ m * prior * C(lr)", runs).fit())["sum_sq"]
    for ours, theirs in (("m", "m"), ("m × lr", "m:C(lr)"), ("seed", "Residual")):
        assert row(found, ours).share == pytest.approx(squares[theirs] / squares.sum())


def test_lacking_cells_leave_the_settings_that_both_values_have():
    runs = grid(additive).query("not (m == 'b' and prior == 'r')")
    found = analysis.effects(runs)
    matched = runs.query("prior != 'r'")
    by_seed = matched.pivot_table("y", "seed", "m")
    fit = smf.ols("I(b - a) ~ 1", by_seed).fit()
    ours = row(found, "m")
    assert (ours.diff, ours.ci_low, ours.ci_high, ours.settings) == pytest.approx(
        (fit.params.iloc[0], *fit.conf_int().iloc[0], 4)
    )
    assert "incomplete" in found.attrs["caption"]
    assert "4 of the 6 settings" in " ".join(analysis.findings(runs))


def test_lacking_seeds_agree_with_statsmodels_and_with_the_textbook_cr2():
    runs = grid(additive, seeds=6).drop([1, 8, 9, 40, 65])
    found = analysis.effects(runs, all_interactions=True)
    wide = runs.pivot_table("y", ["prior", "lr", "seed"], "m").dropna().reset_index()
    fit = smf.ols("I(b - a) ~ 0 + prior:C(lr)", wide).fit()
    x, weights = fit.model.exog, np.full(6, 1 / 6)
    bread, parts = np.linalg.inv(x.T @ x), []
    for own in wide.groupby("seed").indices.values():
        values, vectors = np.linalg.eigh(np.eye(len(own)) - x[own] @ bread @ x[own].T)
        adjusted = vectors / np.sqrt(values) @ vectors.T @ fit.resid.to_numpy()[own]
        parts.append(weights @ bread @ x[own].T @ adjusted)
    ours, error = row(found, "m"), np.linalg.norm(parts)
    assert ours.diff == pytest.approx(fit.t_test(weights).effect[0])
    assert stats.t.ppf(0.975, 5) <= (ours.ci_high - ours.diff) / error <= stats.t.ppf(0.975, 4)
    squares = anova_lm(smf.ols("y ~ (m + prior + C(lr)) ** 2", runs).fit(), typ=2)["sum_sq"]
    total = runs["y"].var() * (len(runs) - 1)
    for name, theirs in (("m", "m"), ("lr", "C(lr)"), ("m × lr", "m:C(lr)")):
        assert row(found, name).share == pytest.approx(squares[theirs] / total)


def test_seeds_of_their_own_give_welch_and_satterthwaite():
    runs = grid(axes={"m": ["a", "b"], "lr": [1, 2]}).assign(seed=range(20)).drop([0, 7])
    cells = runs.groupby(["m", "lr"])["y"]
    variances = cells.var() / cells.size() / 4
    freedom = variances.sum() ** 2 / (variances**2 / (cells.size() - 1)).sum()
    diff = cells.mean()["b"].mean() - cells.mean()["a"].mean()
    expected = 2 * stats.t.sf(abs(diff) / variances.sum() ** 0.5, freedom)
    assert row(analysis.effects(runs), "m").p == pytest.approx(expected)


def test_equal_weights_are_holms_correction():
    p = np.random.default_rng(0).random(9) / 8
    assert holm(p, np.full(9, 3.0)) == pytest.approx(multipletests(p, method="holm")[1])


def test_one_axis_has_the_tests_of_compare():
    runs = grid(lambda m: m == "c", {"m": list("abc")}).drop([3])
    columns = ["diff", "ci_low", "ci_high", "p_holm"]
    ours, theirs = analysis.effects(runs, baseline="b"), analysis.compare(runs, baseline="b")
    assert ours[columns][:2].to_numpy() == pytest.approx(theirs[columns].to_numpy())


def test_a_sign_that_flips_is_told_and_a_size_that_changes_is_no_flip():
    flips = grid(lambda m, prior, lr: (m == "b") * (4 if lr < 0.2 else -4))
    rows = analysis.effects(flips).query("kind == 'flip' and parameter == 'm × lr'")
    assert list(rows["value"]) == ["b at lr=0.1", "b at lr=0.3"]
    assert list(np.sign(rows["diff"])) == [1, -1]
    assert "The effect of m changes sign: against a, b is better by" in analysis.findings(flips)[2]
    grows = grid(lambda m, prior, lr: (m == "b") * (4 if lr < 0.2 else 12) + 20 * lr)
    assert set(analysis.effects(grows)["kind"]) == {"effect", "interaction", "seeds"}


def test_nothing_is_averaged_over_what_does_not_compare():
    runs = grid(additive, incomparable={"y": ["prior"]})
    found = analysis.effects(runs).query("kind == 'effect'")
    assert list(found["prior"]) == list("ppqqrr") and set(found["parameter"]) == {"m", "lr"}
    alone = analysis.effects(runs, where="prior=q")
    assert row(found.query("prior == 'q'"), "m").diff == pytest.approx(row(alone, "m").diff)
    with pytest.raises(analysis.AnalysisError, match="does not compare"):
        analysis.effects(runs, by="prior")


def test_an_axis_that_only_one_method_has():
    runs = grid(additive, noise=0.01).query("m == 'b' or lr == 0.1").copy()
    runs.loc[runs["m"] == "a", "lr"] = math.nan
    found = analysis.effects(runs)
    assert (row(found, "m").diff, row(found, "lr").diff) == pytest.approx((3.1, 0.2), abs=0.02)
    assert row(found, "m").share > 0.5


def test_a_blank_is_a_value_beside_its_twins_and_a_zipped_axis_goes_with_its_partner():
    runs = grid(axes={"lr": [1, 2], "clip": [1.0, None]})
    runs = runs.assign(batch=runs["lr"] * 8)
    runs.attrs["sweeper"]["roles"]["batch"] = "parameter"
    found = analysis.effects(runs)
    assert list(found["parameter"]) == ["lr", "clip", "seed"]
    assert "batch changes along" in found.attrs["caption"]


def test_settings_with_a_diverged_run_are_left_out_and_many_of_them_withhold_the_test():
    runs = grid(additive)
    runs.loc[30, "y"] = math.nan
    assert row(analysis.effects(runs), "m").settings == 5
    runs.loc[[35, 40], "y"] = math.nan
    found = row(analysis.effects(runs), "m")
    assert found.withheld == "lost seeds" and math.isnan(found.p_holm)


def test_code_versions_ignored_seeds_and_a_single_seed_get_no_test():
    assert set(analysis.effects(grid(additive, noise=0))["withheld"].dropna()) == {
        "seed has no effect"
    }
    runs = grid(additive)
    runs["code_files"] = np.where(runs["m"] == "a", "train.py:1111", "train.py:2222")
    runs["code_hash"] = runs["code_files"].str[-4:]
    found = analysis.effects(runs)
    assert row(found, "m").withheld == "code differs" and row(found, "lr").p_holm >= 0
    assert "takes two seeds" in analysis.findings(grid(additive, seeds=1))[-1]


def test_folds_get_the_corrected_test():
    runs = grid(axes={"m": ["a", "b"], "lr": [1, 2], "fold": range(4)}, seeds=3)
    by_fold = runs.pivot_table("y", ["seed", "fold"], "m")
    gaps = by_fold["b"] - by_fold["a"]
    t = gaps.mean() / math.sqrt(gaps.var() * (1 / 12 + 1 / 3))
    assert row(analysis.effects(runs), "m").p == pytest.approx(2 * stats.t.sf(abs(t), 11))


def test_the_findings_are_five_sentences_at_most(troubled):
    sentences = analysis.findings(troubled, "test_acc", percent="test_acc")
    assert len(sentences) <= 5 and sentences[0].startswith("The best configuration")
    assert sentences[1].startswith("vae is worse than maml in test_acc (%) by 8.")
    assert "1 failed and 1 diverged, all with vae, beta=1" in sentences[-2]
    axes = {name: [0, 1] for name in "abcdef"}
    many = analysis.findings(grid(lambda **values: 5 * sum(values.values()), axes, seeds=4))
    assert len(many) == 5 and many[-1].count("matters") == 3


def test_the_plot_has_the_tables_numbers():
    runs = grid(additive)
    found, [axes] = (
        analysis.effects(runs).query("kind == 'effect'"),
        analysis.plot_effects(runs).axes,
    )
    points = [line for line in axes.lines if line.get_marker() == "o"]
    assert [point.get_xdata()[0] for point in points] == pytest.approx(list(found["diff"]))
    assert [p.get_markerfacecolor() != "white" for p in points] == list(found["p_holm"] < 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [simulated.shared_within_a, simulated.one_large_effect])
def test_false_findings_are_rare(noise):
    assert simulated.false_findings(noise, 3, 200) <= stats.binom.ppf(0.99, 200, 0.05) / 200


def ablation():
    names = ["full", "no_augment", "with_ema"]
    runs = grid(lambda variant: -5 * (variant == "no_augment"), {"variant": names}, variants=names)
    runs.attrs["sweeper"]["roles"]["augment"] = "parameter"
    return runs.assign(augment=runs["variant"] != "no_augment")


def test_an_ablation_table_sets_each_row_against_the_first():
    runs = ablation().iloc[::-1]
    table = analysis.table(runs, labels={"augment": "augmentation"})
    lines = analysis.render(table, "markdown").splitlines()
    names = [line.split("|")[1].strip() for line in lines[2:5]]
    assert names == ["Full", "− augmentation", "+ ema"]
    assert ["**" in line for line in lines[2:5]] == [False, True, False]
    tested = analysis.compare(runs, baseline="full")
    for name in ("diff", "p_holm"):
        assert [cell.numbers[name] for cell in table.iloc[1:, 0]] == list(tested[name])
    assert analysis.findings(runs)[1].startswith("Leaving out augment is worse than Full in y by")
    assert analysis.table(runs, baseline="none").shape == (3, 1)


def test_a_dagger_needs_a_test_that_had_a_chance(plain):
    def table(**scores):
        return analysis.table(plain(scores), maximize="score")

    hopeless = table(a=[93, 97], b=[59, 51])
    assert [cell.mark for cell in hopeless.iloc[:, 0]] == ["best", ""]
    assert "too few seeds to test" in analysis.render(hopeless)
    mixed = table(a=[94, 96, 95], b=[94.2, 95.6, 94.9], c=[75, 35, 55], d=[9, 11.1, 10])
    assert [cell.mark for cell in mixed.iloc[:, 0]] == ["best", "tied", "untested", ""]
    assert "‡: too few seeds to test" in analysis.render(mixed)


def test_labels_hold_mathematics_only_on_request():
    runs = grid(axes={"m": ["$5 or $6", "b"], "lr": [1, 2]})
    labels = {"lr": r"rate $\eta_{t}$", "y": r"$\log p(x)$ & co"}
    assert r"\$\textbackslash{}eta" in analysis.render(analysis.table(runs, labels=labels), "latex")
    table = analysis.table(runs, labels=labels, math=True)
    latex = analysis.render(table, "latex")
    assert all(text in latex for text in (labels["lr"], r"$\log p(x)$ \& co", r"\$5 or \$6"))
    assert "rate η_t" in analysis.render(table)
    figure = analysis.plot_parameter(runs, "y", "lr", labels=labels, math=True)
    assert figure.axes[0].get_xlabel() == labels["lr"]
    figure.draw_without_rendering()
    with pytest.raises(analysis.AnalysisError, match="cannot set"):
        analysis.plot_effects(runs, labels={"lr": r"$\nonsense$"}, math=True)
