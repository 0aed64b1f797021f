"""Stops, kills, damaged files and full disks, without Ray."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest

import analysis
import sweeper
from analysis.record import Sweep
from sweeper.control import lock, stopping
from sweeper.worker.worker import Worker
from tests.support import SWEEPER, assert_same_numbers, cli, lines, started, wait_for, write_spec
from trainables.builtin import BUILTINS
from trainables.protocol import Training

pytestmark = pytest.mark.usefixtures("project")
WALK = {"trainable": "toys.py:Walk", "params": {"trace": "trace"}, "seeds": 2}
SLOW = {"trainable": "toys.py:Walk", "params": {"trace": "trace", "pause": 0.05, "length": 4000}}


def finish_and_compare(spec):
    """Resume `out`, check it against a sweep without interruption, and count the steps taken."""
    sweeper.resume("out", in_process=True)
    steps = len(lines("trace"))
    sweeper.run(spec, "clean", in_process=True)
    assert_same_numbers("out", "clean")
    assert not list(Path("out/checkpoints").iterdir())
    return steps


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
@pytest.mark.slow
def test_a_signal_checkpoints_and_exits_3(name):
    Path("fault-2").write_text(name)
    done = cli("run", write_spec(**WALK), "--out", "out", "--in-process", expect=3)
    assert f"interrupted by {name}" in done.stderr
    assert len(pd.read_parquet("out/results.parquet")) == 0
    assert sweeper.status("out")["state"] == "interrupted"
    assert finish_and_compare(WALK) == 10


@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGTERM", 3)])
@pytest.mark.slow
def test_a_long_evaluation_does_not_lose_the_training(name, status):
    Path("fault-evaluate").write_text(name)
    cli("run", write_spec(**WALK), "--out", "out", "--in-process", expect=status)
    assert finish_and_compare(WALK) == 10


@pytest.mark.parametrize(("damaged", "steps"), [((), 11), ((0,), 12), ((0, 1), 14)])
@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back(damaged, steps, capsys):
    Path("fault-4").write_text("SIGKILL")
    spec = WALK | {"checkpoint_every": 0}
    cli("run", write_spec(**spec), "--out", "out", "--in-process", expect=-9)
    for slot in damaged:  # step 3 is in slot 0, and step 2 in slot 1
        (path,) = Path("out/checkpoints").glob(f"*.{slot}.npz")
        path.write_bytes(path.read_bytes()[:-50])
    assert finish_and_compare(spec) == steps
    assert capsys.readouterr().err.count("is damaged") == len(damaged)


SMALL_VAE = {
    "params": {"dataset": "digits", "hidden_dim": 16, "latent_dim": 4, "components": 5}
    | {"max_epochs": 4, "warmup_epochs": 1, "patience": 2, "iwae_samples": 5}
    | {"few_shot_tasks": 5, "pseudo_std": 0.1, "binarization": "bernoulli"},
    "grid": {"prior": ["standard", "mog", "vamp", "pseudo_inputs"]},
    "include": [{"network": "conv", "channels": 2, "inner_steps": 2, "first_order": True}],
}
SMALL = {
    "vae": SMALL_VAE | {"include": [{"network": "conv", "channels": 2}]},
    "maml_vae": SMALL_VAE,
    "sparse_gp": {
        "params": {"inducing_points": 6, "max_iterations": 30},
        "grid": {"selection": ["gradient", "greedy", "random"]},
    },
    "exact_gp": {"params": {"max_iterations": 30, "ard": True}},
    "linear_regression": {"seeds": 2},
    "gradient_boosting": {"params": {"trees": 20}, "seeds": 2},
}


@pytest.mark.parametrize("trainable", BUILTINS)
@pytest.mark.slow
def test_builtins_interrupted_after_every_step_give_the_same_bits(trainable, monkeypatch):
    spec = {"trainable": trainable, "resources": {"gpu": 0}, **SMALL[trainable]}
    run_id = sweeper.run(spec, "clean", in_process=True)["run_id"][0]
    step, stops = Training.step, 0

    def step_then_stop(self):
        if (metrics := step(self)) is not None:
            signal.raise_signal(signal.SIGTERM)
        return metrics

    monkeypatch.setattr(Training, "step", step_then_stop)
    while True:
        try:
            sweeper.run(spec, "out", in_process=True)
            break
        except sweeper.Interrupted:
            stops += 1
    assert stops == len(analysis.load_history("clean")) >= 2
    assert_same_numbers("out", "clean")
    weights = [Path(out, "weights", f"{run_id}.npz").read_bytes() for out in ("out", "clean")]
    assert weights[0] == weights[1]


def test_the_time_limit_breaks_into_a_function_and_into_an_endless_step(monkeypatch):
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0.2)
    for trainable in ("toys.py:function", "toys.py:Walk"):
        spec = {"trainable": trainable, "params": {"pause": 600}}
        with pytest.raises(sweeper.Interrupted, match="time limit") as stopped:
            sweeper.run(spec, "out", in_process=True, time_limit=0.5)
        assert stopped.value.results.empty


@pytest.mark.slow
def test_a_running_sweep_can_be_read_and_stopped_but_not_driven_twice():
    spec = write_spec(**SLOW)
    with started("run", spec, "--out", "out", "--in-process") as first:
        wait_for(lambda: lines("trace") and sweeper.status("out")["running"])
        assert analysis.load("out").empty
        shown = cli("status", "out").stdout
        assert re.search(r"In progress:\n  \w{8}  step \d+ .*toys.py:Walk seed=0 on ", shown)
        refusal = cli("run", spec, "--out", "out", "--in-process", "--seeds", "3", expect=2)
        assert f"another driver (process {first.pid}" in refusal.stderr
        with started("status", "out", "--json", "--watch") as watcher:
            assert json.loads(watcher.stdout.readline())["state"] == "running"
            cli("stop", "out")
            last = json.loads(watcher.communicate(timeout=30)[0].splitlines()[-1])
        assert first.wait(30) == 3
    assert (last["state"], last["runs"], last["pending"]) == ("interrupted", 1, 1)
    assert "not running" in cli("stop", "out").stderr
    assert "In progress" not in cli("status", "out").stdout


def test_the_heartbeat_of_a_dead_driver_elsewhere_is_outwaited(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    other = {"token": "t", "host": "elsewhere", "pid": 1, "state": "running", "beat": time.time()}
    Sweep("out").write_json("driver.json", other)
    assert len(sweeper.run(WALK, "out", in_process=True)) == 2


@pytest.mark.slow
def test_a_driver_that_was_taken_over_stops_and_writes_no_tables(monkeypatch):
    execute = Worker.execute

    def usurp(self, *arguments):
        self.job.folder.write_json("driver.json", {"token": "new", "state": "ended"})
        execute(self, *arguments)

    monkeypatch.setattr(Worker, "execute", usurp)
    with pytest.raises(sweeper.Interrupted, match="another driver"):
        sweeper.run(SLOW, "out", in_process=True)
    assert not Path("out/results.parquet").exists()


@pytest.mark.slow
def test_a_write_that_fails_stops_the_sweep_and_damages_nothing():
    """A limit on file size makes writes fail half way, as a full disk does."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    spec = {"trainable": "toys.py:Walk", "grid": {"size": [3, 100_000]}}
    done = cli(
        "run", write_spec(**spec), "--out", "out", "--in-process", expect=3, preexec_fn=limit
    )
    assert "cannot write checkpoints/" in done.stderr
    assert "Traceback" not in done.stderr
    assert list(pd.read_parquet("out/results.parquet")["status"]) == ["completed"]
    assert not list(Path("out").rglob("*.partial"))
    finish_and_compare(spec)


@pytest.mark.slow
def test_a_read_only_sweep_can_be_read_but_not_resumed():
    sweeper.run(WALK, "out", in_process=True)
    remount = 'mount --bind out out && mount -o remount,bind,ro out && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", remount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs mount namespaces")

    def read_only(*arguments):
        return subprocess.run([*prefix, *SWEEPER, *arguments], capture_output=True, text=True)

    assert json.loads(read_only("status", "out", "--json").stdout)["completed"] == 2
    assert "ci_low" in read_only("summary", "out", "--metric", "score", "--by", "trainable").stdout
    refusal = read_only("resume", "out", "--in-process")
    assert refusal.returncode == 2
    assert "Read-only file system" in refusal.stderr
