"""The children of one parent count as one, in tables and in `decide`."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import analysis
import sweeper


def children(rows):
    return rows[rows["stage"] == "fine"]


@pytest.mark.slow
def test_every_statistic_is_over_the_parents_means(staged):
    rows = sweeper.run(staged(pre={"grid": {}, "seeds": 4}), "out", in_process=True)
    means = children(rows).groupby(["lr", "pre.seed"])["acc"].mean().unstack().to_numpy()
    found = analysis.summarize("out")
    assert list(found["n"]) == [4, 4] and "n counts the seeds of pre" in found.attrs["caption"]
    expected = [stats.ttest_1samp(own, 0).confidence_interval() for own in means]
    np.testing.assert_allclose(found[["ci_low", "ci_high"]], expected)
    p = analysis.compare("out", "acc", "lr", 0)["p"][0]
    assert p == pytest.approx(stats.ttest_rel(means[1], means[0]).pvalue)

    plain = rows.drop(columns="base")  # Without the roles, it would pass for a parameter.
    plain.attrs = {}
    plain.to_csv("rows.csv", index=False)
    for source in ("rows.csv", plain):
        np.testing.assert_allclose(
            analysis.summarize(source, "acc", "lr")["ci_low"], found["ci_low"]
        )
    best = analysis.summarize(analysis.select("out", "acc"), "acc")
    assert list(best["n"]) == [4] and best["mean"][0] == pytest.approx(means[1].mean())
    taken = analysis.summarize("out", "loss", take="last")
    np.testing.assert_allclose(taken["mean"], -found["mean"])
    assert list(taken["n"]) == list(
        analysis.summarize("out", at_best="loss", minimize="loss", metric="loss")["n"]
    )
    shares = analysis.variance("out", "acc")
    assert list(shares["seed_of"]) == ["pre", "fine"] * 2 and list(shares["n"]) == [4, 8] * 2
    assert (shares["share"][::2] > 0.9).all()
    assert len(analysis.runs("out")) == 16 and len(analysis.runs("out", stage="pre")) == 4
    assert list(analysis.summarize("out", where="stage=pre")["metric"]) == ["quality"]

    one = analysis.summarize("out", where="pre.seed=2")
    assert list(one["n"]) == [2, 2] and not one["missing"].any()
    assert "one run of pre, so the result holds for that model" in one.attrs["caption"]
    assert list(analysis.summarize("out", by=["pre.seed", "lr"])["n"]) == [2] * 8


@pytest.mark.slow
def test_plots_and_the_report_count_parents(staged):
    sweeper.run(staged(), "out", in_process=True)
    for figure in (analysis.plot_curves("out", "loss"), analysis.plot_seeds("out", "acc")):
        assert "n counts the seeds of pre" in figure.caption
    analysis.report("out", "report.html")
    assert "n counts the seeds of pre" in Path("report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("parents", "level"), [(3, "pre.seed"), (1, "seed"), ([4], "seed")])
def test_decide_adds_seeds_where_n_counts(staged, starts, parents, level):
    spec = staged(pre={"grid": {}, "seeds": parents}, fine={"grid": {"lr": [0, 0.1]}})
    spec["decide"] = {"metric": "acc", "baseline": 0, "assume": "normal", "max_seeds": 30}
    assert sweeper.plan(spec, "out")["may_add"] > 0
    rows = sweeper.run(spec, "out", in_process=True)
    verdict = analysis.verdict("out")
    n, used = verdict["n"][0], children(rows)
    assert verdict["verdict"][0] == "better" and 3 < n <= used[level].nunique() < 30
    assert set(used.groupby(["lr", level]).size()) == {2 if parents == 3 else 1}
    means = used[used[level] < used[level].min() + n].groupby(["lr", level])["acc"].mean().unstack()
    assert verdict["diff"][0] == pytest.approx((means.iloc[1] - means.iloc[0]).mean())
    compared = analysis.compare("out", "acc", "lr", 0)
    assert (compared["n"][0], compared["ci_low"][0]) == (n, verdict["ci_low"][0])
    assert len(order := starts()) == len(set(order)) == len(rows)
    assert sweeper.status("out")["state"] == "finished"
    assert len(sweeper.resume("out", in_process=True)) == len(rows) and not starts()
