"""Latest metrics, unfinished curves, trackers and callbacks, fed with events and by real sweeps."""

import json
import logging
import math
import os
import re
import threading

import pytest
import typer
from typer.testing import CliRunner

import sweeper
from analysis import record
from analysis.record import Sweep
from sweeper import api
from sweeper.cli import app
from sweeper.control.standing import in_progress
from sweeper.control.stopping import Stop
from sweeper.events import Finished, Paused, Queued, Stepped
from sweeper.runs import Run
from sweeper.watchers import curves, tracking
from sweeper.watchers.callbacks import Callbacks
from sweeper.watchers.progress import Progress
from tests.support import cli

RUN = Run("abc", "toy", {"lr": 0.1, "sizes": [1, 2]}, 7)


def falling(config, seed):
    for step in range(1, 4):
        yield {"loss": config["lr"] / 2**step, "note": "text"}
    return {"acc (%)": 50 + seed}


SPEC = {"name": "demo", "trainable": falling, "grid": {"lr": [1, 2]}, "seeds": [7]}


@pytest.fixture
def folder(tmp_path):
    (folder := Sweep(tmp_path / "out")).write_manifest({"name": "demo"})
    return folder


def finish(folder, history=()):
    done = record.RunRecord("abc", "toy", 7, "completed", RUN.params, {}, list(history))
    folder.write_run(done)
    return Finished.of(done)


def test_a_running_run_shows_its_latest_metrics_with_the_goal_first():
    progress = Progress(lambda run: "toy lr=0.1", leading=["val"])
    progress.on_event(Queued([RUN], [], 0))
    progress.on_event(Stepped("abc", 2, [{"epoch": 1, "loss": 9.0, "val": 1 / 3}, {"t": "x"}]))
    progress.on_event(Stepped("abc", 3, [{"loss": math.nan, "n": 123456}]))
    news = json.loads(json.dumps(progress.for_status(), allow_nan=False))
    assert in_progress(1, news["labels"], news["metrics"], news["standing"]) == [
        "  abc  step 3  val 0.3333  loss nan  n 123456  toy lr=0.1"
    ]


@pytest.mark.parametrize(
    ("params", "reported", "usual", "at"),
    [
        ({"trainer.max_epochs": 30}, {"epoch": 2, "global_step": 900}, 8, "epoch 2/30"),
        ({"total_steps": 5000}, {"reported/step": 1200}, None, "step 1,200/5,000"),
        ({"max_epochs": 30}, {}, None, "epoch 3/30"),
        ({"epochs": 30}, {}, None, "step 3"),  # Its steps may be batches.
        ({"warmup_epochs": 30}, {"epoch": 2}, 8, "step 3/8"),
        ({}, {}, 2, "step 3"),
    ],
)
def test_a_run_shows_its_total_where_that_is_known(params, reported, usual, at):
    progress, run = Progress(str, lengths={"toy": "max_epochs"}), RUN._replace(params=params)
    progress.on_event(Queued([run], [], 0))
    if usual:
        progress.learn(run, 1.0, usual)
    progress.on_event(Stepped("abc", 3, [reported]))
    assert progress.standing()["abc"]["at"] == at


def test_unfinished_curves_are_thinned_replaced_on_a_restart_and_removed_at_the_end(folder):
    runs = {"abc": RUN}

    def history_after(*events):
        watcher = curves.Curves(folder, runs)
        with watcher.storing():
            for event in events:
                watcher.on_event(event)
        return record.unfinished_history(folder.location)

    steps = [{"loss": -n} | ({"val": n} if n % 999 == 0 else {}) for n in range(1, 10_001)]
    found = history_after(Stepped("abc", 10, steps[:10]), Stepped("abc", 10_000, steps[10:]))
    loss = found.dropna(subset="loss")
    assert (loss["loss"] == -loss["step"]).all() and loss["step"].iloc[-1] == 10_000
    assert curves.MOST_POINTS / 2 <= len(loss) <= curves.MOST_POINTS
    assert found["val"].dropna().tolist() == list(range(999, 10_000, 999))
    assert found.attrs["sweeper"]["roles"]["lr"] == "parameter" and set(found["seed"]) == {7}
    again = Stepped("abc", 2, steps[:2]), Paused("abc"), Stepped("abc", 1, [{"loss": 5}])
    assert history_after(*again, Paused("abc"))["loss"].tolist() == [5]
    event = finish(folder)
    assert record.unfinished_history(folder.location).empty
    runs.clear()
    assert history_after(event).empty and not (folder.local / "unfinished").exists()


def tensorboard_curves(out):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    found = {}
    for run in sorted((out / "tensorboard").iterdir()):
        events = EventAccumulator(str(run)).Reload()
        found[run.name] = {
            tag: [(point.step, point.value) for point in events.Scalars(tag)]
            for tag in events.Tags()["scalars"]
        }
    return found


def test_tensorboard_gets_the_curves_and_the_final_values(tmp_path):
    results = sweeper.run(SPEC | {"track": "tensorboard"}, tmp_path / "out", in_process=True)
    found = tensorboard_curves(tmp_path / "out")
    assert len(found) == 2
    for row in results.itertuples():
        (name,) = (name for name in found if name.endswith(f"lr={row.lr} seed=7 {row.run_id}"))
        losses = [(step, row.lr / 2**step) for step in (1, 2, 3)]
        assert found[name] == {"loss": losses, "acc (%)": [(4, 57)]}


@pytest.mark.slow
def test_mlflow_gets_parameters_curves_and_status(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):  # The second time, the runs are made anew and replace their copies.
        sweeper.run(SPEC | {"track": ["mlflow"]}, "out", in_process=True)
        for path in [*tmp_path.glob("out/runs/*"), *tmp_path.glob("out/*.parquet")]:
            path.unlink()
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/out/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
    assert sorted(run.data.params["lr"] for run in runs) == ["1", "2"]
    for run in runs:
        points = sorted(
            (m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss")
        )
        assert points == [(step, int(run.data.params["lr"]) / 2**step) for step in (1, 2, 3)]
        assert (run.info.status, run.data.metrics["acc ___"]) == ("FINISHED", 57)
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("live", [[1, 2], [1, 9], []], ids=["same", "provisional", "behind"])
def test_a_trackers_curve_ends_up_as_the_records(folder, monkeypatch, live):
    monkeypatch.setattr(tracking, "MOST_WAITING_STEPS", 9 * len(live))
    with api.planned(SPEC) as plan:
        watcher = tracking.Tracking("tensorboard", plan, folder)
        with watcher.mirroring(Stop()):
            watcher.on_event(Queued([RUN], [], 0))
            watcher.on_event(Stepped("abc", 1, [{"loss": 5}]))
            watcher.on_event(Paused("abc"))
            watcher.on_event(Stepped("abc", 2, [{"loss": value} for value in live or [1, 2]]))
            watcher.on_event(finish(folder, [{"loss": value} for value in (1, 2, 3)]))
    assert list(tensorboard_curves(folder.local).values()) == [{"loss": [(1, 1), (2, 2), (3, 3)]}]


def test_a_failing_tracker_or_callback_costs_a_warning_and_no_run(tmp_path, monkeypatch, caplog):
    def fail(*arguments):
        raise RuntimeError("out of order")

    monkeypatch.setattr(tracking.TensorBoard, "log", fail)
    monkeypatch.setitem(tracking.TRACKERS, "mlflow", fail)
    rows = []
    spec = SPEC | {"track": ["tensorboard", "mlflow"]}
    results = sweeper.run(spec, tmp_path / "out", in_process=True, callbacks=[fail, rows.append])
    assert list(results["status"]) == ["completed"] * 2
    for row, expected in zip(rows, results.to_dict("records"), strict=True):
        assert all(
            row[name] == expected[name] for name in ("run_id", "lr", "seed", "loss", "steps")
        )
    warned = "\n".join(r.getMessage() for r in caplog.records if r.levelno == logging.WARNING)
    assert warned.count("the callback fail failed") == warned.count("mlflow is off") == 1
    assert "tensorboard misses some steps: out of order" in warned


def test_a_slow_callback_does_not_hold_up_the_sweep(folder):
    go_on, rows = threading.Event(), []
    watcher = Callbacks([lambda row: rows.append((go_on.wait(30), row["lr"]))], folder, False)
    with watcher.calling(Stop()):
        watcher.on_event(finish(folder))
        go_on.set()
    assert rows == [(True, 0.1)]


def test_no_help_page_shows_a_python_type():
    for name in ["", *typer.main.get_command(app).commands]:
        page = CliRunner().invoke(app, [*name.split(), "--help"], env={"COLUMNS": "200"}).output
        assert "Usage" in page and not re.search(r"<(bool|str|int|float|list|path)|\{[A-Z]", page)


def test_the_shell_completes_options_and_presets():
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return cli(env=os.environ | words | {"_SWEEPER_COMPLETE": "complete_bash"}).stdout.split()

    assert completed("sweeper run x --retry") == ["--retry-failed"]
    assert completed("sweeper run quicks") == ["quickstart"]
