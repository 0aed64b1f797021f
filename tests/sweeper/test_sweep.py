"""Whole sweeps in process: the same code as on Ray, and much quicker to start."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import analysis
import sweeper
from search_spaces import SpecError, load_spec, presets
from tests import toys
from tests.support import ROOT, assert_same_numbers, lines, write_spec

pytestmark = pytest.mark.usefixtures("project")


def run(out="out", overrides=None, **spec):
    return sweeper.run(spec, out, overrides=overrides, in_process=True)


@pytest.mark.slow
def test_only_new_runs_are_run_also_after_a_move(project, capsys):
    spec = {"trainable": "toys.py:function", "params": {"trace": "trace"}, "grid": {"x": [1, 2]}}
    first = run(**spec, seeds=3)
    assert len(lines("trace")) == len(first) == 6
    pd.testing.assert_frame_equal(first, run(**spec, seeds=3))
    assert len(lines("trace")) == 6

    os.chdir(shutil.move(project, project.with_name("moved")))
    spec["grid"] = {"x": [1, 2, 3]}
    assert sweeper.plan(spec | {"seeds": 5}, "out")["missing"] == 9
    grown = run(**spec, seeds=5)
    assert len(set(lines("trace"))) == len(lines("trace")) == len(grown) == 15
    assert set(first["finished_at"]) < set(grown["finished_at"])
    assert "x was [1,2], and is now [1,2,3]" in capsys.readouterr().err


def test_resume_finds_the_code_after_either_folder_moved(project, tmp_path):
    sweeper.run(write_spec(trainable="toys.py:function", seeds=2), "out", in_process=True)
    os.chdir(tmp_path)
    shutil.move(project / "out", "elsewhere")
    assert len(sweeper.resume("elsewhere", in_process=True)) == 2
    shutil.move("elsewhere", project / "out")
    sweeper.resume(project / "out", in_process=True)
    shutil.move(project, "moved")
    assert len(sweeper.resume("moved/out", in_process=True)) == 2


def test_a_changed_spec_neither_overwrites_nor_mixes(capsys):
    old = run(trainable="toys.py:function", params={"x": 1}, seeds=2)
    new = run(trainable="toys.py:function", params={"x": 5}, seeds=2)
    assert "2 earlier runs are not part of this spec" in capsys.readouterr().err
    assert set(new["x"]) == {5}
    everything = analysis.load("out")
    assert set(everything["score"]) == {*old["score"], *new["score"]}
    assert sweeper.status("out")["of_earlier_specs"] == 2
    with pytest.raises(ValueError, match=r"\bx\b"):
        analysis.summarize(everything, metric="score", by="trainable")


def test_changed_code_is_reported_but_comments_are_not(capsys):
    Path("shared.py").write_text("SCALE = 1")
    model = (
        "import pydantic, shared\n"
        "def train(config, seed): return {'y': config['a'] * shared.SCALE}\n"
        "train.Config = pydantic.create_model('Config', a=(int, %d))\n"
    )

    def note_after(file, text):
        Path(file).write_text(text)
        assert list(run(trainable="model.py:train")["y"]) == [1]
        return capsys.readouterr().err

    assert "note" not in note_after("model.py", model % 1)
    assert "note" not in note_after("shared.py", "# as before\nSCALE = (1)")
    assert "changed since 1 stale run (shared.py)" in note_after("shared.py", "SCALE = 200")
    assert list(run(trainable="model.py:train", seeds=2)["y"]) == [1, 200]
    assert list(analysis.summarize("out", metric="y", by="a")["n"]) == [1, 1]  # None are pooled.


def model_with(**defaults):
    fields = ", ".join(f"{name}=(object, {value!r})" for name, value in defaults.items())
    Path("model.py").write_text(
        "import pydantic\n"
        "def train(config, seed): return {'y': seed}\n"
        f"train.Config = pydantic.create_model('Config', {fields})\n"
    )
    return "model.py:train"


@pytest.mark.filterwarnings("ignore:.*versions of its code")
@pytest.mark.parametrize(("default", "shown"), [(0.5, 0.5), (False, False), ([1, 2], "[1, 2]")])
@pytest.mark.slow
def test_runs_from_before_a_parameter_pool_with_the_later_seeds(capsys, default, shown):
    older = run(trainable=model_with(a=1), seeds=2)["run_id"]
    assert list(run(trainable=model_with(a=1, b=default), seeds=2)["b"]) == [shown] * 2
    assert "2 finished runs are older than b" in capsys.readouterr().err
    run(trainable="model.py:train", seeds=3)
    assert "older" not in capsys.readouterr().err
    stored = json.loads(Path("out/new_parameters.json").read_text())
    assert stored == {"b": dict.fromkeys(older, default)}
    assert list(pd.read_parquet("out/results.parquet")["b"]) == [shown] * 3
    os.remove("out/results.parquet")
    sweeper.accept("out")
    assert list(analysis.summarize(analysis.load("out"), metric="y")["n"]) == [3]


def test_a_run_that_had_none_does_not_take_a_later_default():
    run(trainable=model_with(a=None), seeds=1)
    assert list(run(trainable=model_with(a=5), seeds=2)["a"]) == [5, 5]
    assert analysis.load("out")["a"].isna().sum() == 1


def test_failures_and_divergence_are_rows_and_spare_the_others():
    moods = ["fine", "raise", "memory", "exit", "nan"]
    rows = run(trainable="toys.py:moody", grid={"mood": moods}).set_index("mood")
    assert list(rows["status"]) == ["completed", "failed", "failed", "failed", "diverged"]
    assert rows.loc["raise", "error"].splitlines()[1].endswith("in moody")
    assert "MemoryError" in rows.loc["memory", "error"]
    log = Path("out/logs", rows.loc["raise", "run_id"] + ".log").read_text()
    assert log.startswith("mood: raise")
    assert "KeyError: 'no 0'" in log
    status = sweeper.status("out")
    assert [status[name] for name in ("completed", "failed", "diverged", "pending")] == [1, 3, 1, 0]
    assert status["failures"][0]["error"] == "KeyError: 'no 0'"


@pytest.mark.slow
def test_a_sweep_stops_early_only_if_its_first_runs_all_fail_alike(capsys):
    assert len(run(trainable="toys.py:moody", params={"mood": "raise"}, seeds=50)) == 5
    assert "Stopped early" in capsys.readouterr().err
    grid = {"mood": ["raise", "fine"], "x": list(range(10))}
    assert len(run("half", trainable="toys.py:moody", grid=grid, seeds=2)) == 40


@pytest.mark.slow
def test_retry_runs_only_the_failed_and_goes_on_from_their_checkpoints():
    Path("fault-evaluate").write_text("raise")
    spec = {"trainable": "toys.py:Walk", "params": {"trace": "trace"}, "seeds": 2}
    assert list(run(**spec)["status"]) == ["failed", "completed"]
    assert list(sweeper.resume("out", in_process=True)["status"]) == ["failed", "completed"]
    assert set(sweeper.resume("out", in_process=True, retry_failed=True)["status"]) == {"completed"}
    assert len(lines("trace")) == 10
    run("clean", **spec)
    assert_same_numbers("out", "clean")


def test_rows_say_where_they_came_from():
    row = sweeper.run(ROOT / "examples" / "ridge" / "sweep.yaml", "out", seeds=1, in_process=True)
    row = row.iloc[0]
    assert f"torch {torch.__version__.partition('+')[0]}" in row["versions"]
    assert (row["device"], row["host"], len(row["code_hash"])) == ("cpu", os.uname().nodename, 12)
    assert not (ROOT / ".git").exists() or len(row["git_commit"].removesuffix("-dirty")) == 40


@pytest.mark.parametrize(("keep", "files"), [("weights", 1), ("checkpoint", 2), ("nothing", 0)])
def test_the_keep_policy(keep, files):
    row = run(trainable="toys.py:Walk", keep=keep).iloc[0]
    assert len(list(Path("out").rglob("*.npz"))) == files
    if keep == "nothing":
        with pytest.raises(ValueError, match="keep: nothing"):
            sweeper.load_model("out", row["run_id"])
    else:
        assert np.abs(sweeper.load_model("out", row["run_id"])).sum() == row["distance"]
    if keep == "checkpoint":
        assert sweeper.load_state("out", row["run_id"])["taken"] == 5


def test_state_that_cannot_be_saved_does_not_cost_the_run(capsys):
    class Opaque(toys.Walk):
        def state_dict(self):
            return {"rng": self.rng}

    assert list(run(trainable=Opaque)["status"]) == ["completed"]
    assert "Opaque has no checkpoints: state['training']['model']['rng']" in capsys.readouterr().err


def test_names_may_not_clash():
    search = {"space": {"x": {"int": [0, 9]}}, "minimize": "duration", "budget": 3}
    for naming_a_metric in ({"directions": {"error": "min"}}, {"search": search}):
        with pytest.raises(SpecError, match="is a column of every result: rename the metric"):
            run(trainable="toys.py:function", **naming_a_metric)
    rows = run(trainable=lambda config, seed: {"x": 1, "seed": seed, "y": 0}, grid={"x": [1, 2]})
    assert (list(rows["x"]), rows["reported/x"][1]) == ([1, 2], 1)
    assert "reported/seed" not in rows
    with pytest.raises(ValueError, match="y is a metric of earlier runs"):
        run(trainable="toys.py:function", params={"y": 1})


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        ("vea", "did you mean 'vae'"),
        ("toy.py:function", "did you mean 'toys.py'"),
        ("toys.py:funtion", "did you mean 'function'"),
        ("broken.py:train", r"broken.py\", line 1(.|\n)*No module named 'absent'"),
        ("unguarded.py:train", "__main__"),
    ],
)
def test_a_trainable_that_does_not_load_leaves_no_folder(trainable, message):
    Path("broken.py").write_text("import absent")
    Path("unguarded.py").write_text("import sweeper\nsweeper.run({'trainable': 'unguarded.py:f'})")
    with pytest.raises(SpecError, match=message):
        run(trainable=trainable)
    assert not Path("out").exists()


def test_someone_elses_results_are_not_overwritten():
    Path("results.parquet").write_text("mine")
    with pytest.raises(ValueError, match="not a sweep folder"):
        run(".", trainable="toys.py:function")
    assert Path("results.parquet").read_text() == "mine"


def test_the_callers_process_is_left_as_it_was():
    before = random.getstate(), torch.get_num_threads(), dict(os.environ), os.getcwd()
    threads = run(trainable=lambda config, seed: {"threads": torch.get_num_threads()})["threads"]
    assert list(threads) == [1]
    assert before == (random.getstate(), torch.get_num_threads(), dict(os.environ), os.getcwd())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_the_spec_demands_is_not_done_without():
    with pytest.raises(ValueError, match=r"needs 1 CPU and 0\.5 GPU, which no node has"):
        run(trainable="toys.py:function", resources={"gpu": 0.5})


@pytest.mark.filterwarnings("ignore:.*matches nothing")
@pytest.mark.parametrize("preset", presets.files())
def test_presets_plan_whole_and_narrowed(preset):
    whole = sweeper.plan(preset)
    one = {"trainable": load_spec(preset).trainable[0]}
    own = {"adaptation": {"variant": "only_prior"}, "maml_optimizer": {"optimizer": "adam"}}
    one |= {} if preset.startswith("gp_") else own.get(preset, {"prior": "standard"})
    narrowed = sweeper.plan(preset, overrides=one)
    assert 0 < narrowed["runs"] < whole["runs"] == whole["missing"]


@pytest.mark.filterwarnings("ignore:.*versions of its code")
def test_a_folder_of_format_version_1_opens_whole_and_resumes():
    """It was stopped in the middle of its third run."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "format_1", "old")
    results = analysis.load("old")
    assert list(results["status"]) == ["completed", "completed"]
    assert len(analysis.load_history("old")) == 10
    assert sweeper.load_weights("old", results["run_id"][0])["position"].shape == (3,)
    sweeper.resume("old", in_process=True)
    assert [line.split()[-1] for line in lines("trace")] == ["3", "4", "5"]
    run("fresh", **json.loads(Path("old/sweep.json").read_text())["spec"])
    assert_same_numbers("old", "fresh")


@pytest.mark.parametrize("search", [False, True])
def test_a_table_is_found_beside_the_spec_from_any_folder(search):
    Path("study").mkdir()
    rows = np.random.default_rng(0).normal(size=(80, 2))
    pd.DataFrame(rows, columns=["x", "y"]).to_csv("study/data.csv", index=False)
    spec = {"trainable": "gradient_boosting", "params": {"dataset": "data.csv", "target": "y"}}
    if search:
        goal = {"minimize": "val_smse", "budget": 3, "confirm_seeds": [7]}
        spec["search"] = {"space": {"trees": {"int": [2, 9]}}, **goal}
    Path("study/spec.yaml").write_text(json.dumps(spec))
    assert set(sweeper.run("study/spec.yaml", "out", in_process=True)["status"]) == {"completed"}


def test_a_model_predicts_from_rows_of_its_own_table():
    frame = pd.DataFrame({"x": np.arange(60.0), "town": ["a", "b", "c"] * 20, "zone": [1, 2] * 30})
    frame["y"] = (
        frame["x"] + 10 * (frame["town"] == "b") - frame["zone"] + 1e-3 * np.sin(frame["x"])
    )
    frame.to_csv("data.csv", index=False)
    params = {"dataset": "data.csv", "target": "y", "categorical": ["town", "zone"]}
    model = sweeper.load_model(
        "out", run(trainable="linear_regression", params=params)["run_id"][0]
    )
    assert model.predict(frame).mean == pytest.approx(frame["y"], abs=0.01)
