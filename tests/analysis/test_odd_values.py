"""Values that are hard to tell apart or to print never spoil a result."""

import pytest

import analysis
from analysis import AnalysisError, AnalysisWarning, render


@pytest.fixture
def close(plain):
    scores = {0.1: [1.0, 2], 0.10000001: [5.0, 7], 1 / 3: [8.0, 9]}
    return plain(scores).rename(columns={"model": "lr"})


def test_close_values_get_labels_of_their_own(close):
    expected = ["0.1", "0.10000001", "0.333333"]
    for result in (analysis.table(close, "score", "lr"), analysis.summarize(close, "score", "lr")):
        assert [line.split()[0] for line in render(result).splitlines()[2:5]] == expected
    across = render(analysis.table(close, "score", cols="lr")).splitlines()[0]
    assert across.split() == [f"lr={text}" for text in expected]
    rows = analysis.plot_seeds(close, "score", "lr").axes[0].get_yticklabels()
    assert [row.get_text() for row in rows] == [f"lr={text}" for text in expected]
    assert list(analysis.compare(close, "score", "lr")["baseline"]) == ["0.1", "0.1", "0.10000001"]


def test_close_values_are_told_apart_in_where_and_baselines(close):
    for where in ("lr=0.10000001", {"lr": 0.10000001}):
        summary = analysis.summarize(close, "score", "lr", where=where)
        assert list(summary["mean"]) == [6] and "lr=0.10000001" in summary.attrs["caption"]
    rows = analysis.compare(close, "score", "lr", 0.10000001)
    assert rows["diff"][0] == -4.5 and "Baseline: lr=0.10000001" in rows.attrs["caption"]


def test_a_value_may_be_typed_as_it_is_shown_but_not_as_its_neighbour(close):
    assert list(analysis.summarize(close, "score", "lr", where="lr=0.333333")["mean"]) == [8.5]
    with pytest.raises(AnalysisError, match="unknown value of lr"):
        analysis.summarize(close, "score", "lr", where="lr=0.10000002")


def test_texts_that_differ_in_control_characters_stay_apart(plain):
    text = render(analysis.table(plain({"a\nb": [1.0, 2], "a b": [1.0, 3]}), "score", "model"))
    assert "a\\nb" in text and "a b" in text


@pytest.mark.parametrize(
    "odd", ["n/a", "a\udcff", 10**5000], ids=["text", "surrogate", "huge integer"]
)
def test_one_odd_value_of_a_metric_is_a_missing_seed(plain, odd):
    runs = plain({"a": [1.0, 2, 0], "b": [3.0, 4, 5]}).astype({"score": object})
    runs.loc[2, "score"] = odd
    with pytest.warns(AnalysisWarning, match="score is not a number in 1 run"):
        result = analysis.overview(runs)
    assert result.loc["a", "score"].numbers["mean"] == 1.5
    assert result.loc["a", "score"].note == "n=2, 1 missing"


def test_a_prefix_of_a_run_id_is_enough(plain):
    runs = plain({"a": [1.0, 2, 4]}).assign(run_id=["12e4aa", "12e5bb", "120000"])
    assert list(analysis.summarize(runs, "score", where="run_id=12e4")["mean"]) == [1]
    assert list(analysis.summarize(runs, "score", where="run_id!=12e4,120")["mean"]) == [2]
    with pytest.raises(AnalysisError, match="2 run ids start with 12e"):
        analysis.summarize(runs, "score", where="run_id=12e")


@pytest.mark.parametrize(
    "where, means",
    [
        ("model=a,b", [1.5]),
        ('model="a","b"', [3.5, 5.5]),
        ('model="a,b",a', [1.5, 3.5]),
        ('model="a"', [3.5]),
        ('model="x,y=1",b,seed=0', [5, 7]),
        ('model=5"', [9.5]),
    ],
)
def test_a_value_with_a_comma_goes_in_quotes(plain, where, means):
    runs = plain(
        {"a,b": [1.0, 2], "a": [3.0, 4], "b": [5.0, 6], "x,y=1": [7.0, 8], '5"': [9.0, 10]}
    )
    assert sorted(analysis.summarize(runs, "score", "model", where=where)["mean"]) == means


def test_a_row_whose_only_value_is_null_has_a_name(plain):
    runs = plain({0.1: [1.0, 2], None: [3.0, 4]}).rename(columns={"model": "wd"})
    rows = analysis.plot_seeds(runs, "score", "wd").axes[0].get_yticklabels()
    assert [row.get_text() for row in rows] == ["wd=0.1", "wd=null"]
