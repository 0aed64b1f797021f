"""Stages, from a spec to the rows."""

import sys
from pathlib import Path

import pytest

import analysis
import sweeper
from analysis.record import Sweep
from search_spaces import SpecError
from sweeper import api
from tests.support import ROOT

ONE = {"grid": {}, "seeds": 1}
SEARCH = {"maximize": "acc", "space": {"lr": {"choice": [0, 1]}}, "budget": 4, "confirm_seeds": 2}


def run(spec, out="out", **options):
    return sweeper.run(spec, out, in_process=True, **options)


def of(rows, stage):
    return rows[rows["stage"] == stage]


def test_each_child_gets_its_own_parent_and_cannot_change_it(staged, starts):
    rows = run(staged())
    order = starts()
    assert len(order) == len(set(order)) == 6 + 24 and set(rows["status"]) == {"completed"}
    # Children go before the parents that are still waiting.
    assert [line[:3] for line in order[:6]] == ["pre", *["fin"] * 4, "pre"]
    parents, children = of(rows, "pre").set_index("run_id"), of(rows, "fine")
    own = parents.loc[children["pre.run_id"]]
    for column in ("width", "seed", "quality"):
        assert list(children[f"pre.{column}"]) == list(own[column])
    assert list(children["base"]) == list(own["quality"])
    for run_id, quality in parents["quality"].items():
        assert Path("out/files", run_id, "model.txt").read_text() == repr(quality)
    assert sweeper.resume("out", in_process=True).equals(rows) and not starts()
    status = sweeper.status("out")
    assert status["state"] == "finished" and status["stages"]["fine"]["finished"] == 24


@pytest.mark.slow
def test_a_sweep_can_become_a_first_stage_and_grow(staged, starts):
    run(staged()["stages"]["pre"] | {"seeds": 1})
    starts()
    run(staged(pre={"seeds": 1}, fine=ONE))
    assert [line[:4] for line in starts()] == ["fine"] * 2
    spec = staged(pre={"seeds": 1}, fine=ONE)
    renamed = {"a": spec["stages"]["pre"], "b": spec["stages"]["fine"] | {"needs": "a"}}
    rows = run(spec | {"stages": renamed})
    assert not starts() and list(of(rows, "b")["a.width"]) == [1, 2] and "pre.width" not in rows
    rows = run(spec, seeds=2, overrides={"width": 2, "fine.lr": 5})
    assert sorted(starts()) == ["fine 2 0 5 0", "fine 2 1 5 10000", "pre 2 1"]


@pytest.mark.slow
def test_the_children_of_a_failed_parent_are_blocked_until_it_is_retried(staged, starts):
    Path(".broken").touch()
    spec = staged(fine=ONE, last={"needs": "fine", "trainable": "models.py:total"})
    rows = run(spec)
    blocked = rows[rows["status"] == "blocked"]
    assert list(blocked["stage"]) == ["fine", "last"] and list(blocked["pre.width"]) == [2, 2]
    assert blocked["error"].str.endswith("of pre failed: ValueError: no data").all()
    assert sweeper.status("out")["blocked"] == 2
    summary = analysis.summarize("out", "acc", stage="fine")
    assert list(summary["n"]) == [3, 2] and list(summary["failed"]) == [0, 1]
    assert len(analysis.runs("out", where="status=blocked")) == 1
    Path(".broken").unlink()
    starts()
    assert set(run(spec, retry_failed=True)["status"]) == {"completed"}
    assert starts() == ["pre 2 1", "fine 2 1 None 10000"]


@pytest.mark.slow
def test_corrections_reach_the_descendants(staged, starts):
    last = {"needs": "fine", "trainable": "models.py:total"}
    before = run(staged(pre={"seeds": 1}, fine={"grid": {}}, last=last))
    parent = before["run_id"][0]
    assert len(sweeper.drop("out", run=parent)) == 5 and len(analysis.load("out")) == 5
    with pytest.raises(sweeper.InputError, match=f"restore that, with --run {parent}"):
        sweeper.restore("out", where=["stage=fine", "pre.width=1"])
    assert len(sweeper.restore("out", run=parent)) == 5
    assert analysis.load("out").equals(before)

    Path(".shifted").touch()
    after = sweeper.rerun("out", run=parent, in_process=True)
    assert list((of(after, "last")["total"] - of(before, "last")["total"]).round()) == [
        100,
        100,
        0,
        0,
    ]
    sweeper.restore("out", run=parent)
    assert analysis.load("out").equals(before)

    Path("out/runs", f"{parent}.json").unlink()
    with pytest.warns(UserWarning, match="have no file"):
        again = sweeper.resume("out", in_process=True)
    assert again["total"].equals(after["total"])


def test_a_child_does_not_go_on_from_what_it_made_of_an_earlier_parent(staged):
    Path("slow.py").write_text(
        "import os, trainables\n"
        "class Child:\n"
        "    def __init__(self, config, seed): self.x = None\n"
        "    def step(self):\n"
        "        if self.x is None:\n"
        "            self.x = trainables.upstream().metrics['quality']\n"
        "            return {'x': self.x}\n"
        "    def evaluate(self):\n"
        "        assert os.path.exists(os.environ['SWEEPER_PROJECT_DIR'] + '/.shifted')\n"
        "    def state_dict(self): return {'x': self.x}\n"
        "    def load_state_dict(self, state): self.x = state['x']\n"
    )
    first = run(staged(pre=ONE, fine=ONE | {"trainable": "slow.py:Child"}))
    Path("out/runs", f"{first['run_id'][1]}.json").unlink()  # It has a checkpoint, and no record.
    Path("out/results.parquet").unlink()
    Path(".shifted").touch()
    rows = sweeper.rerun("out", run=first["run_id"][0], in_process=True)
    assert rows["x"][1] == rows["quality"][0] > 50


@pytest.mark.slow
def test_a_stage_may_need_several_stages_some_parents_or_all_seeds(staged):
    total = {"trainable": "models.py:total"}
    rows = run(
        staged(
            fine={"grid": {}, "needs": {"pre": {"where": {"width": 2}}}},
            other={"trainable": "models.py:pre", "params": {"width": 9}, "seeds": 3},
            diamond=total | {"needs": ["pre", "fine"]},
            paired=total | {"needs": ["pre", "other"]},
            ensemble=total | {"needs": {"pre": {"all_seeds": True}}},
        )
    )
    diamond, paired, ensemble = (of(rows, name) for name in ("diamond", "paired", "ensemble"))
    assert len(diamond) == 6 and set(diamond["pre.width"]) == {2}
    assert list(diamond["total"]) == list(diamond["pre.quality"] + diamond["fine.acc"])
    assert list(paired["from"]) == [f"pre{seed} other{seed}" for seed in range(3)] * 2
    assert list(ensemble["from"]) == ["pre0 pre1 pre2"] * 2 and list(ensemble["pre.runs"]) == [3, 3]
    assert ensemble["pre.seed"].isna().all() and ensemble["pre.quality"].isna().all()
    sums = of(rows, "pre").groupby("width")["quality"].sum()
    assert list(ensemble["total"]) == pytest.approx(list(sums))


@pytest.mark.slow
def test_winners_are_parents_and_children_search_too(staged, starts):
    widths = SEARCH | {"maximize": "quality", "space": {"width": {"choice": [1, 20]}}}
    spec = staged(
        pre={"grid": {}, "seeds": 2, "search": widths}, fine={"grid": {}, "search": SEARCH}
    )
    assert sweeper.plan(spec, "out")["runs"] == (4 + 2) + (4 + 2 * 2)
    rows = run(spec)
    children = of(rows, "fine")
    assert set(children["pre.width"]) == {20} and set(children["pre.seed"]) == {10_000, 10_001}
    assert list(children[children["phase"] == "confirm"]["lr"]) == [1] * 4
    assert list(analysis.winners("out")["n"]) == [2, 2]
    assert list(analysis.summarize("out", "acc")["n"]) == [2]
    assert sweeper.status("out")["state"] == "finished" and starts()
    assert len(sweeper.resume("out", in_process=True)) == len(rows) and not starts()


@pytest.mark.parametrize(
    ("need", "seeds"),
    [({}, [0, 1, 10000, 10001, 20000, 20001]), ({"fresh_seeds": False}, [0, 0, 0, 1, 1, 1])],
)
def test_each_parents_children_have_their_own_seeds_which_configurations_share(staged, need, seeds):
    rows = of(run(staged(fine={"grid": {}, "needs": {"pre": need}})), "fine")
    assert [sorted(own["seed"]) for _, own in rows.groupby("pre.width")] == [seeds, seeds]


@pytest.mark.slow
def test_stages_are_joined_and_chosen_by_the_seeds_that_they_list(staged):
    spec = staged(
        pre={"grid": {}, "seeds": [42]},
        fine={"grid": {}},
        other={"trainable": "models.py:pre", "params": {"width": 5}, "seeds": 2},
        both={"trainable": "models.py:fine", "needs": ["fine", "other"], "params": {"of": "fine"}},
        last={"trainable": "models.py:fine", "needs": {"fine": {"where": {"seed": 1}}}},
    )
    rows = run(spec)
    pairs = of(rows, "both")[["fine.seed", "other.seed"]].to_numpy().tolist()
    assert sorted(pairs) == [[420000, 0], [420001, 1]]
    assert list(of(rows, "last")["fine.seed"]) == [420001]
    assert not analysis.summarize("out", "acc", stage="fine")["missing"].any()
    sweeper.drop("out", where="stage=fine,seed=420001")
    assert list(analysis.summarize("out", "acc", stage="fine")["missing"]) == [1]


@pytest.mark.slow
def test_a_command_gets_its_parents_folder_and_values(staged):
    Path("first.py").write_text("open('best.txt', 'w').write('7'); print('{\"loss\": 1}')")
    Path("second.py").write_text(
        "import json, sys\n"
        "print(json.dumps({'got': int(open(sys.argv[1]).read()), 'width': int(sys.argv[2])}))"
    )
    Path("third.py").write_text("import sys; print('{\"count\": %d}' % len(sys.argv[1:]))")
    python, stages = sys.executable, {}
    stages["a"] = {"command": f"{python} first.py ${{args}}", "params": {"w": 5}, "seeds": 2}
    stages["b"] = {"command": f"{python} second.py ${{a.dir}}/best.txt ${{a.w}}", "needs": "a"}
    stages["c"] = {"command": f"{python} third.py ${{a.dirs}}", "needs": {"a": {"all_seeds": True}}}
    assert "'<a.dir>/best.txt'" in sweeper.plan({"stages": stages}, "out")["commands"][2]
    rows = run({"stages": stages})
    assert of(rows, "b")[["got", "width"]].to_numpy().tolist() == [[7, 5]] * 2
    assert list(of(rows, "c")["count"]) == [2]


def test_each_stage_has_its_own_settings(staged):
    spec = staged(pre={"timeout": "2h", "resources": {"cpu": 2}}) | {"keep": "nothing"}
    with api.planned(spec) as plan:
        api.summarize_plan(plan, "out")
        empty = run(staged(pre=ONE, fine=None), "other") is not None and Sweep("other")
        job = plan.job(empty, empty.results_table())
    assert {kind: r[:2] for kind, r in job.requests.items()} == {
        "models.py:pre in pre": (2, 0),
        "models.py:fine in fine": (1, 0),
    }
    assert [job.of_stage(name).timeout for name in ("pre", "fine")] == [7200, None]
    assert job.of_stage("fine").keep == "nothing"


def test_a_broken_stage_stops_the_sweep_early(staged):
    rows = run(staged(fine={"params": {"of": "nobody"}}))
    assert list(of(rows, "fine")["status"]) == ["failed"] * 5
    assert "this run does not need 'nobody'" in of(rows, "fine")["error"].iloc[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": {"needs": "fine"}}, "a cycle: pre needs fine needs pre"),
        ({"fine": {"needs": "fine"}}, "a cycle: fine needs fine"),
        ({"fine": {"needs": "pree"}}, "no stage 'pree'; did you mean 'pre'"),
        ({"fine": {"needs": "sweeps/none"}}, "no sweep folder at"),
        ({"fine": {"needs": 3}}, "name a stage"),
        ({"fine": {"needs": {"pre": {"were": {}}}}}, "did you mean 'where'"),
        ({"fine": {"needs": {"pre": {"where": {"widht": 1}}}}}, "pre has no widht; did you mean"),
        ({"fine": {"needs": {"pre": {"where": {"width": 7}}}}}, "no run of pre has"),
        ({"fine": {"params": {"stage": 1}}}, "rename the parameter"),
        ({"fine": {"params": {"pre.width": 1}}}, "rename the parameter"),
        ({"fine": {"track": "mlflow"}}, "is for the whole sweep"),
        ({"fine": {"seed": 1}}, "stage fine: unknown key 'seed'"),
        ({"a.b": {"trainable": "models.py:pre"}}, "cannot name a stage"),
        ({"twin": {"trainable": "models.py:pre", "params": {"width": 1}}}, "the very same runs"),
        ({"c": {"needs": "pre", "command": "echo ${pre.dri}"}}, "did you mean 'pre.dir'"),
        ({"c": {"needs": "pre", "command": "echo ${fine.dir}"}}, "fine.dir} is unknown"),
        ({"pre": {"seeds": 2000}, "fine": {"seeds": 2000}}, "the limit is 1,000,000"),
    ],
)
def test_plan_refuses(staged, changes, message):
    with pytest.raises(SpecError, match=message):
        sweeper.plan(staged(**changes), "out")


def test_a_mistake_in_a_file_has_its_line():
    Path("s.yaml").write_text("stages:\n  a:\n    trainable: models.py:pre\n    needs: b\n")
    with pytest.raises(SpecError, match=r"s\.yaml:4: there is no stage 'b'"):
        sweeper.plan("s.yaml")
    Path("s.yaml").write_text("grid: {a: [1]}\nstages:\n  a: {trainable: 'models.py:pre'}\n")
    with pytest.raises(SpecError, match=r"s\.yaml:1: beside `stages`, grid goes inside a stage"):
        sweeper.plan("s.yaml")


def test_a_parents_variant_stands_for_its_parameters(staged):
    variants = {"small": {"params": {"width": 1}}, "large": {"params": {"width": 9, "depth": 2}}}
    seen = []
    spec = staged(pre={"grid": {}, "seeds": 2, "variants": variants}, fine=ONE)
    rows = run(spec, callbacks=[seen.append])
    assert analysis.summarize("out").attrs["keys"] == ["pre.variant"]
    assert analysis.compare("out", "acc", "variant", "small")["diff"][0] > 4
    last = rows.set_index("run_id").loc[seen[-1]["run_id"]]
    assert all(seen[-1][n] == last[n] for n in ("stage", "pre.variant", "pre.seed", "pre.run_id"))


@pytest.mark.slow
def test_a_stopped_sweep_can_be_watched_and_goes_on(staged, starts):
    Path("stopping.py").write_text(
        "import os, signal, time, models\n"
        "def fine(config, seed):\n"
        "    yield {'loss': 0}\n"
        "    if seed == 1 and not models.is_marked('shifted'):\n"
        "        time.sleep(1)\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        "        time.sleep(60)\n"
        "    return (yield from models.fine(config, seed))\n"
    )
    spec = staged(pre={"seeds": 1}, fine={"trainable": "stopping.py:fine", "grid": {}})
    with pytest.raises(sweeper.Interrupted):
        run(spec)
    status = sweeper.status("out")
    assert (status["state"], status["completed"], status["pending"]) == ("interrupted", 2, 4)
    going = analysis.record.unfinished_history("out")
    assert going[["stage", "pre.width", "seed"]].to_numpy().tolist() == [["fine", 1, 1]]
    assert analysis.plot_curves("out", "loss")
    Path(".shifted").touch()
    starts()
    assert len(sweeper.resume("out", in_process=True)) == 6 and len(starts()) == 4


def test_only_the_children_of_one_parent_are_stacked(staged):
    Path("together.py").write_text(
        "import trainables\n"
        "@trainables.batched(over=['lr'])\n"
        "def fine(configs, seeds):\n"
        "    base = trainables.upstream().metrics['quality']\n"
        "    return [{'base': base, 'size': len(seeds)} for _ in seeds]\n"
    )
    stacked = {"trainable": "together.py:fine", "stack": 16}
    rows = of(run(staged(pre={"seeds": 1}, fine=stacked)), "fine")
    assert list(rows["size"]) == [4] * 8 and list(rows["base"]) == list(rows["pre.quality"])


@pytest.mark.slow
def test_evaluating_or_accepting_a_parent_keeps_its_children(staged, starts):
    model = (
        "import trainables\n"
        "class Model:\n"
        "    def __init__(self, config, seed): self.child = config.get('child')\n"
        "    def step(self): return None\n"
        "    def evaluate(self):\n"
        "        return {'x': 1 * (trainables.upstream().metrics['x'] if self.child else 3)}\n"
        "    def state_dict(self): return {}\n"
        "    def load_state_dict(self, state): pass\n"
    )
    Path("kept.py").write_text(model)
    own = ONE | {"trainable": "kept.py:Model", "keep": "checkpoint"}
    run(staged(pre=own, fine=own | {"params": {"child": True}}))
    Path("kept.py").write_text(model + "UNUSED = 1\n")
    assert len(sweeper.accept("out", check=True, in_process=True)) == 2
    Path("kept.py").write_text(model.replace("1 *", "2 *"))
    sweeper.evaluate("out", where="stage=pre", in_process=True)
    rows = sweeper.resume("out", in_process=True)
    assert list(rows["x"]) == [6, 3] and rows["pre.x"][1] == 6
    assert list(sweeper.evaluate("out", where="stage=fine", in_process=True)["x"]) == [12]


def test_the_example_plans():
    stages = sweeper.plan(ROOT / "examples/stages/sweep.yaml")["stages"]
    assert [(stage["name"], stage["runs"]) for stage in stages] == [
        ("pretrain", 6),
        ("finetune", 24),
    ]
