"""Slurm's jobs, against mocks of its commands. real_slurm.sh runs them on Slurm itself."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest

import sweeper
from analysis.record import RunRecord, Sweep
from sweeper import api
from sweeper.cluster import slurm_node
from sweeper.control import lock
from sweeper.executors.tune import batches
from sweeper.runs import Run
from tests import support
from tests.support import assert_same_numbers, lines, wait_for, write_spec

MEETING = Path("out/slurm.jobs")


@pytest.fixture(autouse=True)
def slurm(project, tmp_path, monkeypatch):
    """The file `queue` is what squeue prints, and `asked` lists what Slurm was told to do."""
    mocks = {
        "sbatch": 'id=$((42 + $(wc -l < queue))); echo "${id}_1 PENDING" >> queue; echo "$id;site"',
        "squeue": "cat queue",
        "scancel": "echo scancel $* >> asked; : > queue",
        "scontrol": '[ $1 = show ] && echo "SlurmctldHost[0] = a(127.0.0.1)" || echo $* >> asked',
    }
    for name, body in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{project}'\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    Path("queue").touch()


def submit(spec=(), out="out", **options):
    spec = write_spec(**{"name": "My $weep!\nno", "trainable": "toys.py:function", **dict(spec)})
    return sweeper.submit(spec, out, slurm=True, **options)


def directives(*arguments, **options):
    script = submit(*arguments, dry_run=True, **options).text
    return {shlex.split(line)[1] for line in script.splitlines() if line.startswith("#SBATCH")}


def test_the_script_keeps_text_as_text(tmp_path):
    out, label = str(tmp_path / "5% of it"), 'a b; $(touch pwned) `id` "q" {{ 7 }}'
    expected = {"--job-name=sweeper-my-weep-no", "--signal=B:USR1@90", "--requeue", "--qos=low"}
    expected |= {"--no-kill", f"--output={tmp_path}/5%% of it/slurm.log", "--array=1-3"}
    assert expected <= directives(out=out, sbatch=["--qos=low"], jobs=3)
    script = submit(out=out, overrides={"label": label}, dry_run=True).text
    assert {out, f"--set=label={json.dumps(label)}"} <= set(shlex.split(script.splitlines()[-1]))
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in script
    assert not Path(out).exists()


@pytest.mark.parametrize(
    ("resources", "options", "size"),
    [
        ({"gpu": 0.25}, {"gpus_per_node": 8}, "--cpus-per-task=32 --mem=128G --gres=gpu:8"),
        ({"gpu": 1, "cpu": 6}, {}, "--cpus-per-task=6 --mem=24G --gres=gpu:1"),
        ({"gpu": 2, "cpu": 3}, {"gpus_per_node": 4}, "--cpus-per-task=6 --mem=24G --gres=gpu:4"),
        ({"cpu": 16}, {}, "--cpus-per-task=16 --mem=64G"),
        ({}, {"cpus_per_node": 2, "memory_per_node": 3}, "--cpus-per-task=2 --mem=3G"),
        ({"gpu": 1}, {"sbatch": ["--mem-per-gpu=9G"]}, "--cpus-per-task=4 --gres=gpu:1"),
        ({}, {"sbatch": ["--mem-per-cpu=2G"]}, "--cpus-per-task=4"),
        ({"gpu": 1}, {"sbatch": ["--cpus-per-gpu=3"]}, "--mem=16G --gres=gpu:1"),
        ({"gpu": 0.5}, {"sbatch": ["--gres=gpu:a100:4"]}, "--cpus-per-task=8 --mem=32G"),
        ({"gpu": 0.5}, {"sbatch": ["--gpus-per-node=h100:3"]}, "--cpus-per-task=6 --mem=24G"),
        (
            {"gpu": 1},
            {"sbatch": ["--gres=tmp:9"]},
            "--cpus-per-task=4 --mem=16G --gres=tmp:9,gpu:1",
        ),
    ],
)
def test_a_job_is_sized_from_its_runs_and_never_clashes_with_the_users_options(
    resources, options, size
):
    found = directives({"resources": resources}, **options) - set(options.get("sbatch", ()))
    assert {d for d in found if d.startswith(("--cpus", "--mem", "--gres"))} == set(size.split())


def test_setup_lines_run_first_in_the_jobs_own_shell_and_a_failure_ends_it(project):
    Path("python").write_text('#!/bin/sh\necho "$LOADED"\n')
    Path("python").chmod(0o755)

    def job(*setup):
        script = submit(setup=setup, python=f"{project}/python", dry_run=True).text
        done = subprocess.run(["bash"], input=script, text=True, capture_output=True)
        return done.returncode, done.stdout

    assert job('module() { export LOADED="$2 it\'s"; }', "module load cuda") == (0, "cuda it's\n")
    assert job("false", "true") == (2, "error: --setup failed: false\n")


def test_a_queued_job_is_shown_guarded_and_cancelled():
    assert submit().job_id == "42"
    assert sweeper.status("out")["state"] == "queued"
    for options in ({}, {"jobs": 2}):
        with pytest.raises(ValueError, match="still going"):
            submit(**options)
    sweeper.stop("out")
    assert lines("asked") == ["scancel --quiet 42"]


def test_submitting_again_adds_jobs_but_only_for_the_same_sweep():
    submit(jobs=2)
    assert submit(jobs=1, time="8h", cpus_per_node=8).job_id == "43"
    for spec, options in [({"seeds": 9}, {}), ({}, {"seeds": 9})]:
        with pytest.raises(ValueError, match="with another spec or other options"):
            submit(spec, jobs=1, **options)
    sweeper.stop("out")
    assert lines("asked") == ["scancel --quiet 42 43"]
    assert MEETING.stat().st_mode & 0o777 == 0o700
    MEETING.chmod(0o755)
    with pytest.raises(ValueError, match="not yours alone"):
        submit(jobs=1)


def variables(task):
    own = {"JOB_ID": 42, "ARRAY_JOB_ID": 42, "ARRAY_TASK_ID": task}
    own |= {"JOB_NUM_NODES": 1, "CPUS_PER_TASK": 1, "PROCID": 0}
    return {f"SLURM_{name}": str(value) for name, value in own.items()}


@pytest.fixture
def node(monkeypatch):
    """Makes the first job of an array, which has seen these runs in progress for 20 s or more."""
    submit(jobs=3)
    Path("queue").write_text("42_1 RUNNING\n42_2 PENDING\n42_3 PENDING\n")
    for name, value in variables(1).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm_node, "_POLL_SECONDS", 0)
    monkeypatch.setattr(lock, "is_alive", lambda driver: True)

    def make(running, waiting=0, seconds=25, is_head=False, last_used=time.monotonic_ns):
        made = slurm_node.Node(MEETING, "out", 0, [])
        Sweep("out").write_json("driver.json", {"running": running, "waiting": waiting})
        made._looked -= seconds
        made._look(SimpleNamespace(last_used=last_used), is_head)
        return made

    return make


def comes_back(node):
    Path("asked").unlink(missing_ok=True)
    node.stop.request("SIGUSR1")
    node.leave()
    return lines("asked") == ["requeue 42_1"]


def test_a_job_requeues_itself_only_if_the_sweep_has_got_further(node, capsys):
    assert not comes_back(node({"a": 500}))  # It has no checkpoint.
    assert "longer --time" in capsys.readouterr().out
    Sweep("out").write("checkpoints/a.0.npz", b"")
    assert [comes_back(node({"a": n})) for n in (500, 900, 900)] == [True, True, False]

    Sweep("out").write("files/script/.sweeper/x", b"")  # A command may resume from anywhere.
    assert [comes_back(node({"script": n})) for n in (30, 60, 58)] == [True, True, False]
    Sweep("out").write("files/silent/model.pt", b"")
    assert sum(comes_back(node({"silent": 0})) for _ in range(12)) == 10

    job = node({"b": 0})
    Sweep("out").write_run(RunRecord("c", "t", 0, "completed"))
    assert comes_back(job)
    Path("queue").write_text("42_1 COMPLETING\n")  # It was cancelled meanwhile.
    assert not comes_back(job)


def test_an_idle_job_is_held_and_called_back_when_runs_wait(node):
    idle = {"seconds": 35, "last_used": lambda: 0.0}
    assert not node({"a": 1}, seconds=35).stop.reason
    assert not node({}, **idle).stop.reason  # The driver is starting.
    assert not node({"a": 1}, waiting=1, **idle).stop.reason
    assert not node({"a": 1}, is_head=True, **idle).stop.reason  # The run would lose its work.
    Sweep("out").write("checkpoints/a.0.npz", b"")
    assert node({"a": 1}, is_head=True, **idle).stop.reason
    node({"b": 1}, **idle).leave()
    assert lines("asked") == ["requeue 42_1"]  # No job would be left to release it.
    Path("asked").unlink()
    Path("queue").write_text("42_1 RUNNING\n42_2 PENDING\n42_3 PENDING\n43_1 RUNNING\n")
    node({"b": 1}, **idle).leave()
    assert lines("asked") == ["requeuehold 42_1"]

    (MEETING / "resting-42_1").rename(MEETING / "resting-42_3")
    node({"a": 1}, waiting=1, is_head=True)  # The second job will come for that run.
    assert (MEETING / "resting-42_3").exists()
    Path("asked").unlink()
    node({"a": 1}, waiting=2, is_head=True)
    assert lines("asked") == ["release 42_3", "update JobId=42_3 Dependency="]


def test_a_held_job_will_start_if_the_drivers_job_is_killed_outright(node):
    for job in ("42_2", "42_3", "42_4"):  # The last has been cancelled.
        (MEETING / f"resting-{job}").touch()
    node({"a": 1})
    head = node({"a": 1}, is_head=True)
    head._looked -= 25
    head._look(SimpleNamespace(last_used=time.monotonic_ns), is_head=True)
    assert lines("asked") == ["update JobId=42_3 Dependency=afterany:42_1", "release 42_3"]


@pytest.mark.parametrize(
    ("cause", "node_left", "is_charged"),
    [("received SIGTERM", None, False), ("socket closed", 1, False), ("socket closed", -99, True)],
)
def test_the_end_of_a_job_is_charged_to_no_run(monkeypatch, cause, node_left, is_charged):
    spec = write_spec(trainable="toys.py:function", retries=0)
    sweeper.run(spec, "out", in_process=True)
    with api.planned(spec) as plan:
        job = plan.job(Sweep("out"), Sweep("out").results_table())
    dealer = batches.Batches(job, deque([(Run("a", "toys.py:function", {}, 0),)]), job.requests, 1)
    now = time.monotonic()
    dealer.node_left_at = node_left and now + node_left
    dealer.take("first")
    dealer.on_death("first", cause)
    assert (dealer.settle(), dealer.take("second")) == ([], None)  # The run may still be saving.
    monkeypatch.setattr(batches, "time", SimpleNamespace(monotonic=lambda: now + 60))
    dealer.settle()
    assert ("a" in job.folder.run_ids(), not dealer.take("second")) == (is_charged, is_charged)


@pytest.mark.ray
@pytest.mark.slow
def test_jobs_form_one_ray_and_one_takes_over_from_the_drivers(monkeypatch):
    Path("model.py").write_text(
        "import os, time, toys\n"
        "class Walk(toys.Walk):\n"
        "    def step(self):\n"
        "        assert 'SLURM_PROCID' not in os.environ\n"
        "        time.sleep(0 if toys.outside('hurry').exists() else 0.5)\n"
        "        toys.outside('in-' + os.getenv('SLURM_ARRAY_TASK_ID', '')).touch()\n"
        "        return super().step()\n"
    )
    # This host's own name may lead off loopback.
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import socket\nsocket.gethostname = lambda: 'localhost'"
    )
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"), prepend=os.pathsep)
    params = {"length": 1000, "trace": "trace"}
    submit({"trainable": "model.py:Walk", "params": params, "seeds": 2, "retries": 0}, jobs=3)
    Path("queue").write_text("42_3 PENDING\n")
    jobs, log = [], Path("out/slurm.log")

    def start(task):
        jobs.append(support.spawn(["bash", "out/slurm.sh"], log, env=os.environ | variables(task)))
        wait_for(lambda: Path(f"in-{task}").exists() or jobs[-1].poll() is not None, 180)
        assert jobs[-1].poll() is None, log.read_text()

    try:
        start(1)
        start(2)
        assert (MEETING / "token").stat().st_mode & 0o777 == 0o600
        Path("queue").write_text("42_1 RUNNING\n")
        jobs[0].send_signal(signal.SIGUSR1)
        assert jobs[0].wait(90) == 3
        Path("queue").write_text("42_1 PENDING\n42_3 PENDING\n")
        Path("hurry").touch()
        assert jobs[1].wait(180) == 0, log.read_text()
    finally:
        for job in jobs:
            support.end(job)
    assert lines("asked") == ["requeue 42_1", "scancel --quiet 42_1 42_3"]
    assert not (MEETING / "token").exists()
    assert len(lines("trace")) == 2000  # No step was lost, or taken twice.
    sweeper.run("spec.yaml", "local", in_process=True)
    assert_same_numbers("out", "local")
