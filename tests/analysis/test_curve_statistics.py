"""Scores and bands on plain arrays, against closed forms, pandas and SciPy."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.stats import curves
from sweeper_common.errors import InputError
from sweeper_common.scores import Take, score_of

XS, YS = np.array([10.0, 20, 20, 50, 110]), np.array([1.0, 2, 6, 8, 5])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("last", 5),
        ("last 2", 6.5),
        ("Last  99", 4.4),
        ("last 10%", 5),
        ("last 90 %", 6.5),
        ("last 91%", 5.25),
        ("last 100%", 4.4),
        ("area", (10 * 2.5 + 30 * 6 + 60 * 6.5) / 100),
        ("area to 50", (10 * 2.5 + 30 * 6) / 40),
        ("area to 35", (10 * 2.5 + 15 * 5) / 25),
        ("at 20", 6),
        ("at 109", 8),
        ("at 1.5e2", 5),
        ("at 9", math.nan),
        ("at 2,000", math.nan),
        ("time to 6", 20),
        ("time to 9", math.inf),
    ],
)
def test_each_take(text, expected):
    assert Take.parse(text).of(XS, YS, 1) == pytest.approx(expected, nan_ok=True)


def test_a_falling_curve_reaches_its_target_from_above():
    assert Take.parse("time to -6.5").of(XS, -YS, -1) == 50


@pytest.mark.parametrize(
    "text", ["", "last 0", "last 1.5", "last 101%", "last %", "at", "at 5%", "area 3", "at 1e999"]
)
def test_other_texts_are_refused(text):
    with pytest.raises(InputError, match="write 'last 10%'"):
        Take.parse(text)


def test_a_history_is_scored_along_the_counter_of_its_metric():
    history = [{"epoch": 0, "a": 1}, {"b": 5}, {"epoch": 1, "a": math.nan}, {"epoch": 4, "a": 3}]
    assert score_of(history, {"of": "a", "take": "time to 2", "sign": 1}) == 4
    assert score_of(history, {"of": "a", "take": "at 3"}) == 1
    assert score_of(history, {"of": "a", "take": "at 4", "x": "step"}) == 3
    assert score_of(history, {"of": "c", "take": "area"}) is None
    assert math.isnan(score_of(history[:3], {"of": "a", "take": "last"}))


def test_seeds_meet_where_all_have_values():
    seeds = [
        (np.array([0.0, 2, 4]), np.array([0.0, 2, 4])),
        (np.array([1.0, 5]), np.array([2, 10])),
    ]
    grid = curves.common_x(seeds)
    assert grid.tolist() == [1, 2, 4]
    assert curves.on_grid(seeds, grid).tolist() == [[1, 2, 4], [2, 4, 8]]


def test_smoothing_agrees_with_pandas():
    ys = pd.Series(np.random.default_rng(0).normal(size=30))
    assert curves.smoothed(ys.values, 7) == pytest.approx(ys.rolling(7, min_periods=1).mean())
    assert curves.smoothed(ys.values, 0.9) == pytest.approx(ys.ewm(alpha=0.1).mean())


@pytest.mark.parametrize("paired", [True, False])
def test_curves_that_move_as_one_get_the_t_interval(paired):
    a, b = np.random.default_rng(0).normal(size=(2, 6, 1)) * [[[1]], [[3]]]
    test = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    band = curves.difference_band(a * [1, 2, 3], b * [1, 2, 3], paired)
    assert (band.low[0], band.high[0]) == pytest.approx(np.ravel(test.confidence_interval()))


def test_the_critical_value_holds_along_the_whole_curve(monkeypatch):
    monkeypatch.setattr(curves, "_NEAR", 0)
    rng = np.random.default_rng(0)
    waves = np.cos(np.outer(range(6), np.linspace(0, np.pi, 50)))
    bands = [
        curves.difference_band(*(rng.normal(size=(2, 5, 6)) @ waves), True) for _ in range(900)
    ]
    assert 0.93 < np.mean([(band.low < 0).all() & (band.high > 0).all() for band in bands]) < 0.98


def test_the_band_allows_for_dips_that_no_seed_has_at_some_point():
    rng = np.random.default_rng(0)
    draws = 0.05 * rng.normal(size=(400, 5, 10)) - (rng.random((400, 5, 10)) < 0.2)
    bands = [curves.difference_band(a, np.zeros((5, 10)), True) for a in draws]
    assert np.mean([(band.low < -0.2).all() & (band.high > -0.2).all() for band in bands]) > 0.95


def test_there_is_no_band_where_the_seeds_agree():
    band = curves.difference_band(np.array([[1.0, 1], [1, 2], [1, 4]]), np.zeros((3, 2)), True)
    assert np.isnan(band.low).tolist() == [True, False]


def test_a_long_curve_is_averaged_in_equal_parts():
    xs = np.arange(1.0, 101)
    ends, means = curves.in_parts(xs, np.array([xs, -xs]))
    assert ends.tolist() == list(range(5, 101, 5)) and means[0] == pytest.approx(ends - 2)
    assert curves.in_parts(xs[:20], np.array([xs[:20]]))[0].tolist() == xs[:20].tolist()
