"""Searches with short runs: what they spend, what they report, and how they go on."""

import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
import sweeper
from benchmarks.replay import new_search, records, searched
from search_spaces import SpecError, load_spec
from sweeper.sources.search.beliefs import Evidence
from sweeper_common.errors import InputError
from tests.support import lines, started, wait_for, write_spec

pytestmark = pytest.mark.usefixtures("project")
MODEL = """
import os
from pathlib import Path
def loss(config, seed, epoch):
    if os.path.exists("outage") and config["x"] > 0.5:
        raise MemoryError
    with open(Path(os.environ["SWEEPER_PROJECT_DIR"], "trace"), "a") as trace:
        print(config["x"], seed, epoch, file=trace)
    return {"val": (config["x"] - %s) ** 2 + 1 / epoch + seed / 10}
def function(config, seed):
    for epoch in range(1, config["epochs"] + 1):
        yield loss(config, seed, epoch)
class Model:
    length = "epochs"
    def __init__(self, config, seed):
        self.config, self.seed, self.epoch = config, seed, 0
    def step(self):
        self.epoch += 1
        self.last = loss(self.config, self.seed, self.epoch)
        return self.last | {"done": self.epoch >= self.config["epochs"]}
    def evaluate(self):
        return self.last
    def state_dict(self):
        return {"epoch": self.epoch, "last": self.last}
    def load_state_dict(self, state):
        self.epoch, self.last = state["epoch"], state["last"]
"""
SCRIPT = """
import json, os, sys
from pathlib import Path
x, epochs, seed, state = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path("epoch.txt")
for epoch in range(int(state.read_text()) + 1 if state.exists() else 1, epochs + 1):
    with open(Path(os.environ["SWEEPER_PROJECT_DIR"], "trace"), "a") as trace:
        print(x, seed, epoch, file=trace)
    print(json.dumps({"epoch": epoch, "val": (x - 0.8) ** 2 + 1 / epoch}))
    state.write_text(str(epoch))
"""
SEARCH = {"space": {"x": {"uniform": [0, 1]}}, "minimize": "val", "budget": 6, "confirm_seeds": 2}
SEARCH["fidelity"] = {"epochs": [1, 9]}


def spec(trainable="Model", search=None, **more):
    if not Path("model.py").exists():
        Path("model.py").write_text(MODEL % 0.8)
    block = {"search": SEARCH | (search or {}), "stop_after_failures": 0}
    return {"trainable": f"model.py:{trainable}", "seeds": 2} | block | more


def run(out="out", **options):
    return sweeper.run(spec(**options), out, in_process=True)


def searched_epochs():
    return [line for line in lines("trace") if int(line.split()[1]) < 10_000]


@pytest.mark.parametrize(
    ("trainable", "keep", "goes_on"),
    [("Model", "weights", True), ("Model", "nothing", False), ("function", "weights", False)],
)
@pytest.mark.slow
def test_the_budget_is_the_training_that_is_really_done(trainable, keep, goes_on):
    rows = run(trainable=trainable, keep=keep)
    assert 5 * 9 < len(searched_epochs()) <= 6 * 9
    assert (len(set(searched_epochs())) == len(searched_epochs())) == goes_on
    np.testing.assert_allclose(rows.val, (rows.x - 0.8) ** 2 + 1 / rows.epochs + rows.seed / 10)
    assert list(rows.status) == ["completed" if e == 9 else "pruned" for e in rows.epochs]
    assert set(rows.epochs[rows.phase == "confirm"]) == {9}
    assert rows.x.nunique() > 6 or not goes_on
    assert abs(analysis.winners("out")["x"][0] - 0.8) < 0.1


@pytest.mark.slow
def test_a_script_goes_on_from_the_folder_of_its_short_run():
    Path("train.py").write_text(SCRIPT)
    sweep = {"command": "python train.py ${x} ${epochs} ${seed}", "seeds": 1}
    sweep["search"] = SEARCH | {"resumes": True, "budget": 3, "confirm_seeds": 1}
    rows = sweeper.run(sweep, "out", in_process=True)
    assert 2 * 9 < len(set(searched_epochs())) == len(searched_epochs()) <= 3 * 9
    np.testing.assert_allclose(rows.val, (rows.x - 0.8) ** 2 + 1 / rows.epochs)
    assert rows.groupby("x").size().max() > 2


@pytest.mark.slow
def test_short_runs_are_no_results_even_where_they_score_better():
    Path("model.py").write_text(MODEL.replace("+ 1 / epoch", "- 100 / epoch") % 0.8)
    stages = {"tune": spec(), "use": {"trainable": "toys.py:bowl", "needs": "tune"}}
    del stages["tune"]["stop_after_failures"]
    stages["use"]["params"] = {"x": 0.5, "trace": "other"}
    rows = sweeper.run({"stages": stages}, "staged", in_process=True)
    assert list(rows["tune.epochs"][rows.stage == "use"]) == [9, 9]

    run(grid={"cell": ["a", "b"]}, decide={"metric": "val", "max_seeds": 8})
    rows = analysis.load("out")
    assert set(rows.epochs[rows.phase == "confirm"]) == {9}
    assert analysis.winners("out")[["search_mean", "mean"]].min().min() > -12
    assert analysis.summarize(rows[rows.phase == "search"], "val")["mean"].min() > -12
    assert min(t.value for s in analysis.optuna_studies("out") for t in s.trials) > -12


@pytest.mark.slow
def test_a_search_that_is_stopped_after_any_run_decides_as_an_unbroken_one():
    def stop(row):
        if len(searched_epochs()) // 12 > len(stops):
            stops.append(row)
            signal.raise_signal(signal.SIGTERM)

    stops, rows = [], None
    while rows is None:
        try:
            rows = sweeper.run(spec(), "out", in_process=True, callbacks=[stop])
        except sweeper.Interrupted:
            assert len(stops) < 9
    assert len(stops) > 2
    assert len(set(lines("trace"))) == len(lines("trace"))
    names = ["run_id", "x", "epochs", "seed", "val"]
    pd.testing.assert_frame_equal(rows[names], run("clean")[names])
    assert sweeper.plan(spec(), "out")["missing"] == 0
    assert len(run(search={"budget": 9})) > len(rows)


@pytest.mark.ray
@pytest.mark.slow
def test_a_search_on_ray_that_is_killed_repeats_no_run():
    with started("run", write_spec(**spec(search={"budget": 12})), "--out", "out") as driver:
        wait_for(lambda: len(lines("trace")) >= 25)
        driver.send_signal(signal.SIGKILL)
    before = analysis.load("out").set_index("run_id")["finished_at"]
    rows = sweeper.resume("out").set_index("run_id")
    assert (rows["finished_at"][before.index] == before).all()
    assert not rows.duplicated(["x", "epochs", "seed"]).any()
    assert 11 * 9 < len(set(searched_epochs())) <= 12 * 9


@pytest.mark.parametrize("correction", ["rerun", "retry"])
@pytest.mark.slow
def test_after_a_correction_the_best_candidate_wins(correction):
    Path("model.py").write_text(MODEL % (0.2 if correction == "rerun" else 0.8))
    Path("outage" if correction == "retry" else "calm").touch()
    before = run()
    Path("outage").unlink(missing_ok=True)
    if correction == "rerun":
        Path("model.py").write_text(MODEL % 0.8)
        rows = sweeper.rerun("out", stale=True, in_process=True)
    else:
        rows = sweeper.resume("out", in_process=True, retry_failed=True)
    assert set(rows.x[rows.phase == "confirm"]) == {min(rows.x, key=lambda x: abs(x - 0.8))}
    assert set(rows.x) == set(before.x)
    assert set(rows.status[rows.epochs < 9]) == {"pruned"}
    assert set(sweeper.resume("out", in_process=True).run_id) == set(rows.run_id)
    drawn = analysis.plot_search("out").axes[0].lines[0].get_ydata()
    full = rows[(rows.phase == "search") & (rows.status == "completed")]
    today = {*full.val.round(9), *full.groupby("x").val.mean().round(9)}
    assert today >= set(drawn[np.isfinite(drawn)].round(9))
    assert np.isfinite(drawn[len(drawn) // 2 :]).all()


@pytest.mark.parametrize("objective", ["every 5", "at 7", "time to 0.2"])
@pytest.mark.slow
def test_a_short_run_that_ends_before_its_score_puts_nobody_out(objective):
    always = objective != "every 5"
    Path("late.py").write_text(
        "def train(config, seed):\n"
        "    for epoch in range(1, config['epochs'] + 1):\n"
        "        val = (config['x'] - 0.8) ** 2 + 1 / epoch\n"
        f"        yield {{'val': val}} if {always} or epoch == 5 else {{'y': 1}}\n"
    )
    scores = {"s": {"of": "val", "take": objective}} if always else {}
    search = {"minimize": "s" if scores else "val", "budget": 12}
    found = spec(search=search, scores=scores, directions={"val": "min"})
    rows = sweeper.run(found | {"trainable": "late.py:train"}, "out", in_process=True)
    assert rows.x[rows.epochs == 9].nunique() >= 6
    assert (rows.x[rows.phase == "confirm"] - 0.8).abs().max() < 0.19


@pytest.mark.slow
def test_a_short_run_whose_score_is_nan_does_not_go_on():
    log = searched(block(budget=8), 2, lambda p, seed: [np.nan if p["x"] > 0.5 else p["x"]] * 9)
    diverged = [run.candidate for run in log.runs if log.candidates[run.candidate]["x"] > 0.5]
    assert len(set(diverged)) == len(diverged) > 0


@pytest.mark.slow
def test_short_runs_are_not_blamed_for_want_of_evidence():
    search = new_search(block(budget=8, fidelity={"steps": [1, 30]}), 3, False)
    list(records(search, lambda params, seed: [abs(params["x"] - 0.7)] * 30, False))
    assert not any("say little" in remark for remark in search.remarks())


@pytest.mark.slow
def test_a_new_evaluation_leaves_short_runs_short():
    before = run(search={"budget": 3})
    rows = sweeper.evaluate("out", in_process=True)
    assert set(rows.run_id) >= set(before.run_id[before.epochs < 9])
    assert set(rows.status[rows.epochs < 9]) == {"pruned"}


def test_a_rule_that_this_release_lacks_is_not_replaced_by_another():
    run(search={"budget": 1})
    (file,) = Path("out/searches").iterdir()
    log = json.loads(file.read_text())
    assert log["rule"] == "fidelity"
    file.write_text(json.dumps(log | {"rule": "later"}))
    with pytest.raises(InputError, match="began under the rule 'later'"):
        sweeper.resume("out", in_process=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": {"fidelity": {"epochs": [9, 1]}}}, "shortest and full length"),
        ({"search": {"fidelity": {"epochs": [1, 9], "size": [1, 2]}}}, "one parameter"),
        ({"search": {"prune": {"grace": 1}}}, "prune or fidelity"),
        ({"params": {"epochs": 20}}, "whose full length is 9"),
        ({"search": {"fidelity": {"x": [1, 9]}}}, "set by search.fidelity"),
        ({"search": {"budget": "soon"}}, "a time is written as"),
        ({"search": {"budget": "30"}}, "or a time as in 12h"),
        ({"search": {"require": ["latency = 3"]}}, "one of < <= > >="),
        ({"search": {"require": ["test_acc > 0.5"]}}, "is a test metric"),
    ],
)
def test_mistakes_are_named_before_any_run(change, message):
    with pytest.raises(SpecError, match=message):
        sweeper.plan(spec(**change), "out")


def block(**more):
    space = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}
    return {"space": space, "minimize": "val", "budget": 20, "fidelity": {"steps": [1, 9]}} | more


@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.slow
def test_early_scores_that_mislead_are_noticed_and_do_not_decide(continues):
    def curve(params, seed):
        final = (params["x"] - 0.7) ** 2 + (params["y"] - 0.3) ** 2
        return [-final] * 8 + [final]

    for sampler_seed in range(2):
        search = new_search(block(sampler_seed=sampler_seed), 3, continues)
        list(records(search, curve, continues))
        assert curve(search.winner.params, 0)[-1] < 0.1  # The best short run ends with 0.98.
        assert any("say little of the final ones" in remark for remark in search.remarks())


@pytest.mark.parametrize("sampler", ["tpe", "qmc"])
@pytest.mark.slow
def test_optunas_samplers_propose_for_short_runs_too(sampler):
    log = searched(block(sampler=sampler, budget=8), 1, lambda p, seed: [abs(p["x"] - 0.7)] * 9)
    assert abs(log.candidates[log.winner]["x"] - 0.7) < 0.05


@pytest.mark.slow
def test_seeds_are_spent_where_there_is_noise():
    """The space is large, since once the optimum is found, any use of the budget is as good."""
    space = {name: {"uniform": [0, 1]} for name in "abcdef"}

    def spent_on_seeds(noise):
        def curve(params, seed):
            point = np.array([params[name] for name in space])
            luck = np.random.default_rng([seed, *(point * 1e6).astype(int)]).normal(0, noise)
            return [abs(point - 0.7).sum() + luck] * 9

        logs = [searched(block(space=space, sampler_seed=seed), 5, curve) for seed in range(4)]
        return np.mean([sum(run.cost for run in log.runs if run.seed) for log in logs])

    assert spent_on_seeds(0.3) > spent_on_seeds(0) + 1


@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.slow
def test_short_runs_that_all_tie_do_not_use_up_the_budget(continues):
    """With a sparse reward, no run has scored yet when it is short, and few ever do."""

    def curve(params, seed):
        return [0.0] * 8 + [min(0.0, 0.8 - params["x"])]

    for sampler_seed in range(3):
        log = searched(block(sampler_seed=sampler_seed), 3, curve, continues)
        assert sum(not run.length for run in log.runs) >= 16
        assert log.candidates[log.winner]["x"] > 0.8


@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.slow
def test_short_runs_that_prove_good_buy_more_candidates(continues):
    space = {name: {"uniform": [0, 1]} for name in "abcdef"}

    def curve(params, seed):
        return [sum(abs(params[name] - 0.7) for name in space) + 1 / step for step in range(1, 10)]

    log = searched(block(space=space), 1, curve, continues)
    assert {run.candidate for run in log.runs if not run.length} >= set(range(5))
    assert len(log.candidates) > 2 * 20


def test_a_wide_lead_counts_for_more_than_a_narrow_one():
    def lead(best):
        losses = np.array([best, *np.linspace(1, 2, 19)])[:, None, None]
        first, second = Evidence(losses, np.ones(1), has_seeds=False).scores[:2]
        return first - second

    assert lead(0) > 2 * lead(0.99) > 0


@pytest.mark.parametrize(
    ("ends", "lengths"),
    [([1, 6], [1, 6]), ([1, 9], [1, 3, 9]), ([1, 20], [1, 4, 20]), ([1, 243], [1, 6, 39, 243])],
)
def test_each_length_is_at_least_thrice_the_last(ends, lengths):
    assert load_spec(spec(search={"fidelity": {"epochs": ends}})).search.lengths == lengths


@pytest.mark.parametrize("correlation", [0.3, 0.6, 0.9])
def test_the_trust_in_short_runs_is_their_correlation_although_only_the_best_went_on(correlation):
    random = np.random.default_rng(0)
    early, rest = random.normal(size=(2, 6000))
    late = np.where(early < -0.5, correlation * early + (1 - correlation**2) ** 0.5 * rest, np.nan)
    losses = np.stack([np.exp(early / 2), 100 * late], -1)[:, None]
    found = Evidence(losses, np.array([0.2, 1]), has_seeds=False).trust
    assert found == pytest.approx([correlation, 1], abs=0.07)
