"""Children of one parent are not independent: intervals, and the variance of each level."""

import numpy as np
import pytest
from scipy import stats

import analysis
from analysis.stats import nested
from benchmarks import stages


def levels(shape):
    return np.indices(shape).reshape(len(shape), -1).T


def test_nested_intervals_cover_where_the_naive_ones_do_not():
    rows = stages.simulated(600, (3, 5, 1, 0.5, 0), np.random.default_rng(0))
    ours, naive = (
        analysis.summarize(each, "score").eval("ci_low <= 0 <= ci_high").mean()
        for each in (rows, stages.as_independent(rows))
    )
    assert 0.93 < ours < 0.97 and naive < 0.7


def test_a_mean_covers_although_a_childs_seed_acts_alike_under_every_parent():
    rows = stages.simulated(600, (10, 1, 0.5, 0.5, 1), np.random.default_rng(0))
    assert 0.93 < analysis.summarize(rows, "score").eval("ci_low <= 0 <= ci_high").mean() < 0.97


def test_two_levels_equal_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = 2 * rng.normal(size=(6, 1)) + rng.normal(size=(6, 4))
    seeds = np.column_stack([levels((6, 4))[:, 0], np.arange(24)])  # Each child has its own.
    within = table.var(axis=1, ddof=1).mean()
    between = within * stats.f_oneway(*table).statistic
    found = nested.components(table.ravel(), seeds)
    np.testing.assert_allclose(found, [(between - within) / 4, within])


@pytest.mark.parametrize("kept", [1, 0.7])
def test_three_levels_are_found_also_with_runs_missing(kept):
    rng, shape = np.random.default_rng(1), (3000, 3, 3)
    parts = (3 * rng.normal(size=(3000, 1, 1)), 2 * rng.normal(size=(3000, 3, 1)))
    values, chosen = (sum(parts) + rng.normal(size=shape)).ravel(), rng.random(27_000) < kept
    found = nested.components(values[chosen], levels(shape)[chosen])
    np.testing.assert_allclose(found, [9, 4, 1], rtol=0.1)


def test_a_seed_that_all_parents_share_counts_with_the_children_and_is_pointed_out():
    rows = stages.simulated(1, (400, 2, 1, 0.1, 0), np.random.default_rng(2))
    rows["seed"] %= 10_000  # As with `fresh_seeds: false`.
    assert "alike under every parent" not in analysis.summarize(rows, "score").attrs["caption"]
    rows["score"] += 2 * rows["seed"]
    assert "hold for these 2 seeds" in analysis.summarize(rows, "score").attrs["caption"]
    found = analysis.variance(rows, "score", where="method=0")
    np.testing.assert_allclose(found["std"], [1, 2**0.5], rtol=0.1)


def test_a_lost_child_counts_against_its_parent_and_a_missing_one_does_not():
    rows = stages.simulated(1, (3, 2, 1, 1, 0), np.random.default_rng(3)).query("method == 0")
    rows["status"] = ["completed", "failed", "completed", "missing", "completed", "completed"]
    found, scores = analysis.summarize(rows, "score"), rows["score"].to_numpy()
    assert (found["n"][0], found["failed"][0], found["missing"][0]) == (2, 1, 0)
    assert found["mean"][0] == pytest.approx((scores[2] + scores[4:].mean()) / 2)
