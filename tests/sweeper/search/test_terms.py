"""What a search is held to: its start, a budget in time, requirements, and its ranges."""

from pathlib import Path

import numpy as np
import pytest
from optuna.samplers import TPESampler
from optuna.trial import TrialState
from scipy import stats

import analysis
import sweeper
from analysis.inference.results import About
from analysis.output.search_plots import plot_tuning
from analysis.stats.studies import OptunaSpace, new_study
from analysis.stats.tuning import tuning_curve
from benchmarks.replay import new_search, records
from search_spaces import Search, SpecError
from sweeper.sources.search.proposals import Proposer, Standing

pytestmark = pytest.mark.usefixtures("project")
MODEL = """
def f(config, seed):
    x = config["x"]
    return {"val": (x - 0.8) ** 2 * (1 + seed % 7 / 10), "latency": 20 * x + (seed == 10_001) * 9}
"""
FIDELITY = [{}, {"fidelity": {"steps": [1, 9]}}]


def spec(x=None, search=None, **more):
    Path("model.py").write_text(MODEL)
    block = {"space": {"x": {"uniform": [0, 1]} | (x or {})}, "minimize": "val", "budget": 8}
    block |= {"confirm_seeds": 3} | (search or {})
    return {"trainable": "model.py:f", "seeds": 2, "search": block} | more


def run(**options):
    return sweeper.run(spec(**options), "out", in_process=True)


@pytest.mark.parametrize("search", FIDELITY)
@pytest.mark.slow
def test_the_start_runs_first_and_the_gain_is_paired_on_fresh_seeds(search):
    rows = run(x={"start": -0.5}, search=search)
    assert (rows.x[0], rows.status[0]) == (-0.5, "completed")
    start, winner = (rows[rows.seed >= 10_000].query(q) for q in ("x < 0", "phase == 'confirm'"))
    found = analysis.winners("out").iloc[0]
    interval = stats.ttest_rel(start.val, winner.val).confidence_interval()
    np.testing.assert_allclose([found.gain_low, found.gain_high], interval)
    assert found.start_mean == pytest.approx(start.val.mean())
    assert list(analysis.summarize("out", "val")["mean"]) == pytest.approx([winner.val.mean()])
    assert sweeper.plan(spec(x={"start": -0.5}, search=search), "out")["missing"] == 0
    assert analysis.optuna_studies("out")[0].trials


def test_a_start_that_wins_is_run_only_once():
    rows = run(x={"start": 0.8}, search={"budget": 3})
    assert list(rows.phase[rows.seed >= 10_000]) == ["confirm"] * 3
    assert analysis.winners("out")["gain"][0] == 0


@pytest.mark.slow
def test_the_start_of_a_stage_meets_the_same_parents_and_has_no_children():
    other = {"trainable": "toys.py:bowl", "params": {"x": 0.5, "trace": "trace"}}
    tune = spec(x={"start": 0}, search={"budget": 4, "confirm_seeds": 1}, needs="first")
    stages = {"first": other | {"seeds": 2}, "tune": tune, "use": other | {"needs": "tune"}}
    rows = sweeper.run({"stages": stages}, "out", in_process=True)
    start = rows.query("stage == 'tune' and x == 0 and seed >= 10_000")
    assert sorted(start["first.seed"]) == [0, 1]
    assert (rows["tune.x"].dropna() > 0).all()
    assert analysis.winners("out")["gain"][0] > 0
    assert len(sweeper.resume("out", in_process=True)) == len(rows)


def test_a_start_needs_every_value():
    space = {"x": {"uniform": [0, 1], "start": 0.5}, "y": {"int": [1, 4]}}
    with pytest.raises(SpecError, match="give y a start too"):
        run(search={"space": space})
    with pytest.raises(SpecError, match="start must be a number"):
        run(x={"start": "high"})


@pytest.mark.parametrize("search", FIDELITY)
@pytest.mark.slow
def test_the_winner_meets_the_requirements_or_the_result_says_so(search, capsys):
    rows = run(search=search | {"require": ["latency < 10"], "budget": 14})
    full = rows.query("phase == 'search' and status == 'completed' and latency < 10")
    winners = analysis.winners("out")
    assert 0.3 < winners["x"][0] <= full.x.max()
    assert "breaks latency < 10 in 1 of 3 runs on fresh seeds" in About.of(winners).caption
    run(search=search | {"require": "latency<=-1", "budget": 3})
    assert "no candidate completed all its runs and met latency <= -1" in capsys.readouterr().err
    with pytest.raises(SpecError, match="no number called latenzy; did you mean 'latency'"):
        run(search=search | {"require": ["latenzy < 1"]})


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.slow
def test_a_bound_on_what_grows_with_the_length_is_met(noise):
    Path("costly.py").write_text(
        "import random\n"
        "def f(config, seed):\n"
        f"    noise = random.Random(str(config)).gauss(1, {noise})\n"
        "    cost = config['x'] * config['steps'] * noise\n"
        "    return {'val': (config['x'] - 0.8) ** 2 + seed % 2 / 100, 'cost': cost}\n"
    )
    search = FIDELITY[1] | {"require": ["cost < 2.7"], "budget": 25}
    run(x={"start": 0.9}, search=search, trainable="costly.py:f")
    assert 0.15 < analysis.winners("out")["x"][0] < 0.32


@pytest.mark.slow
def test_nothing_is_called_best_before_a_winner_is_confirmed():
    run(search={"require": ["latency < -1"], "budget": 4}, directions={"val": "min"})
    (said,) = analysis.findings("out")
    assert "none is a winner confirmed" in said
    table = analysis.render(analysis.table("out", "val"), "terminal")
    assert "*" not in table and "none is a winner" in " ".join(table.split())


@pytest.mark.slow
def test_a_cell_without_a_winner_is_named():
    run(search={"require": ["size < 2"], "budget": 3}, grid={"size": [1, 2]})
    said = "The search has no winner with size=2."
    assert said in analysis.findings("out")
    assert said in About.of(analysis.summarize("out", "val")).caption


@pytest.mark.slow
def test_the_leader_of_an_unconfirmed_search_keeps_its_digits():
    rows = run(search={"budget": 4})
    sweeper.drop("out", run=list(rows.run_id[rows.phase == "confirm"]))
    winners = analysis.winners("out")
    shown = analysis.render(winners, "terminal").splitlines()[2].split()[4]
    assert float(shown) == pytest.approx(winners["search_mean"][0], rel=0.05)


@pytest.mark.slow
def test_there_is_no_gain_over_a_start_that_survives_more_seeds():
    Path("frail.py").write_text(
        "def f(config, seed):\n"
        "    is_broken = config['x'] > 0 and seed == 10_001\n"
        "    return {'val': float('nan') if is_broken else 2 - config['x'] + seed % 3 / 9}\n"
    )
    run(x={"start": -1}, trainable="frail.py:f")
    winners = analysis.winners("out")
    assert winners[["gain", "gain_low"]].isna().all(axis=None)
    assert "broke down on 1 fresh seed" in About.of(winners).caption


@pytest.mark.slow
def test_a_search_over_two_versions_of_the_code_says_so():
    more = spec(search={"budget": 6})
    run(search={"budget": 3})
    assert "versions" not in About.of(analysis.winners("out")).caption
    Path("model.py").write_text(MODEL.replace("0.8", "0.2"))
    sweeper.run(more, "out", in_process=True)
    assert "ran different versions of model.py" in About.of(analysis.winners("out")).caption


@pytest.mark.slow
def test_a_winner_at_the_end_of_its_range_is_pointed_out(capsys):
    run(x={"uniform": [0, 0.5], "step": 0.25})
    warning = "x = 0.5 is at the upper end of [0, 0.5]"
    assert warning in " ".join(capsys.readouterr().err.split())
    assert warning in About.of(analysis.winners("out")).caption
    run(x={"step": 0.2})
    assert "end of" not in capsys.readouterr().err


@pytest.mark.parametrize("fidelity", FIDELITY)
@pytest.mark.parametrize("pace", [100, 400])
def test_a_budget_in_time_is_the_same_for_a_slow_method_and_a_quick_one(fidelity, pace):
    block = {"space": {"x": {"uniform": [0, 1]}}, "minimize": "val", "budget": "20m"}
    search, spent = new_search(block | fidelity, 2, continues=False), []
    take = search.on_result

    def timed(record):
        record.duration = pace * record.params.get("steps", 9) / 9
        spent.append(record.duration)
        take(record)

    search.on_result = timed
    list(records(search, lambda params, seed: [params["x"]] * 9, continues=False))
    assert 1200 - pace < sum(spent) <= 1200 + 1e-3
    assert search.winner


def test_a_budget_in_time_is_not_spent_before_a_run_has_shown_its_length():
    search = new_search({"space": {"x": {"uniform": [0, 1]}}, "minimize": "val", "budget": "1h"}, 1)
    assert (len(search.decide()), search.decide()) == (1, [])


@pytest.mark.slow
def test_a_timed_search_ends_stays_ended_and_is_plotted():
    options = {"search": {"budget": "0.5s", "sampler": "random"}, "seeds": 1}
    options |= {"trainable": "toys.py:bowl", "params": {"pause": 0.01, "trace": "trace"}}
    options["search"]["minimize"] = "val_loss"
    rows = run(**options)
    assert len(rows) <= 50 + 3
    assert len(sweeper.resume("out", in_process=True)) == len(rows)
    assert analysis.plot_search("out").axes[0].get_xlabel() == "seconds"


@pytest.mark.slow
def test_a_tuning_curve_takes_only_candidates_that_were_drawn_at_random():
    rows = run(search={"budget": 20}, seeds=1)
    drawn = plot_tuning("out").axes[0].lines[0].get_ydata()
    assert len(drawn) == 10
    assert drawn[0] == sorted(rows.val[:10])[5]
    run(search=FIDELITY[1] | {"budget": 3})
    with pytest.raises(analysis.AnalysisError, match="sampler: random"):
        plot_tuning("out")


@pytest.mark.slow
def test_the_band_holds_the_whole_true_curve_as_often_as_it_says():
    random, trials = np.random.default_rng(1), np.arange(1, 400) / 20
    truth, held = stats.expon.ppf(0.5 ** (1 / trials)), []
    for _ in range(300):
        _, low, high = tuning_curve(random.exponential(size=15), trials, 0.8)
        held.append(((low <= truth) & (truth <= high)).all())
    assert np.mean(held) == pytest.approx(0.8, abs=0.07)


def test_tpe_proposes_what_a_plain_study_of_the_same_trials_does():
    ranges = {"x": {"log_uniform": [0.01, 1]}, "kind": {"choice": ["a", "b", "c"]}}
    search = Search.model_validate({"space": ranges, "minimize": "val", "budget": 1})
    random, space = np.random.default_rng(0), OptunaSpace(ranges)
    points = [{"x": random.uniform(0.01, 1), "kind": "abc"[i % 3]} for i in range(30)]
    standings = [Standing(None, False), Standing(None, True), Standing(None, True, (2, 0.5))]
    trials = [space.trial(points[0], TrialState.RUNNING), space.trial(points[1], TrialState.PRUNED)]
    trials += [space.trial(points[2], TrialState.PRUNED, intermediate_values={2: 0.5})]
    standings += [Standing(round(point["x"], 1), False) for point in points[3:]]
    trials += [space.trial(p, TrialState.COMPLETE, value=round(p["x"], 1)) for p in points[3:]]
    proposer, seeds = Proposer(search, list(ranges)), Proposer(search, list(ranges))
    for _ in range(5):
        study = new_study(trials, sampler=TPESampler(seed=seeds.next_seed()))
        plain = study.ask(space.distributions).params
        plain["x"] = search.space["x"].rounded(plain["x"])
        assert next(proposer.proposals(standings, points)) == plain


@pytest.mark.slow
def test_short_runs_are_no_axis_and_no_contenders():
    rows = run(search=FIDELITY[1], directions={"val": "min"})
    assert "steps" not in set(analysis.effects("out", "val", where="phase=search")["parameter"])
    full = rows.query("phase == 'search' and status == 'completed'").x.nunique()
    chosen = analysis.summarize("out", "val", where="phase=search", select_on="val")
    assert f"Best of {full} configurations" in About.of(chosen).caption
