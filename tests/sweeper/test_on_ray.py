"""Sweeps on the private local Ray. Each start costs seconds, so each test asks several things."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import analysis
import sweeper
from benchmarks import faults
from sweeper.executors.tune import private_ray
from tests.support import (
    ROOT,
    SWEEPER,
    alive,
    assert_same_numbers,
    lines,
    started,
    wait_for,
    write_spec,
)

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.usefixtures("project")]


def test_all_forms_give_the_same_numbers_on_reused_workers_as_in_process(capsys):
    offset = 3

    def closure(config, seed):
        return {"score": random.random() + offset}

    forms = ["toys.py:function", "toys:generator", "toys.py:Walk", closure]
    small = {"dataset": "digits", "max_epochs": 2, "iwae_samples": 5, "few_shot_tasks": 5}
    builtins = [{"trainable": name, "prior": "vamp", **small} for name in ("vae", "maml_vae")]
    spec = {"trainable": forms, "grid": {"x": [1, 2]}, "include": builtins, "seeds": 4}
    spec["resources"] = {"gpu": 0}
    on_ray = sweeper.run(spec, "ray")
    assert list(on_ray["status"]) == ["completed"] * 40
    assert "imports it anew" not in capsys.readouterr().err
    sweeper.run(spec, "here", in_process=True)
    assert_same_numbers("ray", "here")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_ray_stays_on_loopback_and_out_of_the_users_home_and_terminal(project, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    spec = write_spec(trainable="toys.py:where", seeds=12)
    one_core = {min(os.sched_getaffinity(0))}
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", "calls"]
    done = subprocess.run(
        [*strace, *SWEEPER, "run", spec, "--out", "out"],
        env=os.environ | {"HOME": str(home)},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    calls = Path("calls").read_text()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not list(home.iterdir())
    assert not re.search(r"INFO|WARNING|pid=|\x1b", done.stderr + done.stdout)
    rows = pd.read_parquet("out/results.parquet")
    seen = rows[["home", "omp_num_threads", "cuda_visible_devices"]].drop_duplicates()
    assert seen.to_numpy().tolist() == [[str(home), "1", ""]]
    assert rows["cwd"].str.endswith(str(project)).all()
    assert rows["pid"].nunique() == 1  # The one worker that fits was reused.


def test_failures_show_at_once_and_a_stop_leaves_current_tables_and_no_process():
    moods = ["fine", "raise", "nan", "crash"]
    endless = {"trainable": "toys.py:Walk", "pause": 0.05, "length": 10_000}
    spec = {"trainable": "toys.py:moody", "params": {"trace": "trace"}, "grid": {"mood": moods}}
    spec = write_spec(**spec, include=[endless], retries=1, resources={"cpu": 0.5})
    with started("run", spec, "--out", "out", start_new_session=True) as driver:
        wait_for(lambda: lines("trace") and sweeper.status("out")["failed"] == 2)
        wait_for(lambda: any(sweeper.status("out")["steps"].values()))
        family = psutil.Process(driver.pid).children(recursive=True)
        os.killpg(driver.pid, signal.SIGINT)  # as Ctrl-C does
        assert driver.wait(30) == 3
        assert "retry 1 of 1" in driver.stderr.read()
    assert not any(map(alive, family))
    rows = pd.read_parquet("out/results.parquet").set_index("mood")
    assert list(rows["status"]) == ["completed", "failed", "diverged", "failed"]
    assert rows.loc["crash", "error"].startswith("WorkerDied: the run died 2 times")
    assert lines("trace").count("crash") == 2
    assert "mood: fine\nfrom C" in Path("out/logs", rows.loc["fine", "run_id"] + ".log").read_text()
    (checkpoint,) = Path("out/checkpoints").iterdir()
    saved = faults.archive.loads(checkpoint.read_bytes())["training"]["model"]["taken"]
    assert saved == sum(line.startswith("step") for line in lines("trace"))


def test_a_short_series_of_kills_loses_nothing(project):
    applied = faults.torture(list(faults.SHORT), "walk", random.Random(0), project)
    assert set(applied) == set(faults.SHORT)


OWN_TUNER = """
import sys, ray, toys
from ray import tune
from trainables.tune import as_tune_trainable

ray.init("local", num_cpus=1, include_dashboard=False, _temp_dir=sys.argv[1])
for target in (toys.generator, toys.Walk):
    results = tune.Tuner(
        as_tune_trainable(target),
        param_space={"x": tune.grid_search([1, 2]), "seed": tune.grid_search([0, 1])},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(
            name=target.__name__,
            storage_path=sys.argv[2],
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
            failure_config=tune.FailureConfig(max_failures=1),
        ),
    ).fit()
    assert not results.errors
"""


def test_a_users_own_tuner_gives_the_same_numbers_and_loads_for_analysis(project):
    Path("fault-3").write_text("raise")  # Tune then restores from the adapter's checkpoint
    with tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp") as scratch:
        env = private_ray.environment(Path(scratch, "home")) | {"RAY_CHDIR_TO_TRIAL_DIR": "0"}
        command = [sys.executable, "-c", OWN_TUNER, scratch, project / "tune"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert not Path("fault-3").exists()
    for name, metric in (("generator", "loss"), ("Walk", "score")):
        spec = {"trainable": f"toys.py:{name}", "grid": {"x": [1, 2]}, "seeds": 2}
        ours = sweeper.run(spec, name, in_process=True)
        theirs = analysis.load(project / "tune" / name).sort_values(["x", "seed"])
        assert list(theirs[metric]) == list(ours[metric])


def test_a_stop_is_orderly_when_ray_has_removed_the_uploaded_project(project):
    upload, out = project / "upload", project / "out"
    shutil.copytree(ROOT / "examples/prior", upload)
    images = np.random.default_rng(0).integers(0, 256, (400, 8, 8), np.uint8)
    np.savez(upload / "own.npz", images=images, labels=np.arange(400) % 20)
    params = {"dataset": "own.npz", "prior": "custom_prior.py:Logistic", "hidden_dim": 8}
    params |= {"max_epochs": 100_000, "patience": 100_000}
    (upload / "own.yaml").write_text(json.dumps({"trainable": "vae", "params": params, "seeds": 2}))
    with started("run", "own.yaml", "--out", out, cwd=upload) as driver:
        wait_for(lambda: (out / "plan.parquet").exists() and sweeper.status(out)["metrics"])
        shutil.rmtree(upload)
        driver.terminate()
        assert "interrupted by SIGTERM" in driver.communicate(timeout=60)[1]
    assert driver.returncode == 3
