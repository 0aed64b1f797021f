"""A head and two worker nodes with a logical GPU each, the Jobs API, and an S3 server."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

import analysis
import sweeper
from analysis.record import Sweep
from sweeper.cluster import driver_log
from tests import support
from tests.support import assert_same_numbers, cli, lines, started, wait_for, write_spec

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.usefixtures("project")]


@pytest.fixture(scope="module")
def servers():
    with (
        tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp", ignore_cleanup_errors=True) as name,
        support.s3_server(Path(name)) as endpoint,
        pytest.MonkeyPatch.context() as patch,
    ):
        cluster = support.RayCluster(Path(name))
        try:
            for variable, value in cluster.client_variables.items():
                patch.setenv(variable, value)
            patch.setenv("AWS_ENDPOINT_URL", endpoint)  # the nodes learn it from the URI
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def cluster(servers):
    """Nodes a and b and no others, whichever an earlier test has added or killed."""
    for name in {"a", "b"} - servers.nodes.keys():
        servers.add_node(name, cpus=3, gpus=1)
    for name in servers.nodes.keys() - {"head", "a", "b"}:
        servers.kill_node(name)
    # Ray takes some seconds to notice that a node is gone.
    wait_for(lambda: servers.living_nodes() == 3)
    return servers


def test_the_cluster_listens_on_loopback_only(cluster):
    heads = [psutil.Process(node.pid) for node in cluster.nodes.values()]
    family = [process for head in heads for process in head.children(recursive=True)]
    hosts = {c.laddr.ip for p in family if support.alive(p) for c in p.net_connections()}
    assert hosts
    assert hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_fractions_pack_runs_on_cards_and_code_and_data_travel(cluster, project):
    Path("analysis.py").write_text("MINE = 7")
    Path("trainables.py").write_text(
        "import os, pathlib, pydantic, analysis, toys\n"
        "class Config(pydantic.BaseModel):\n"
        "    pause: float = 2\n"
        "    @classmethod\n"
        "    def prepare(cls, configs):\n"
        f"        return [{str(project.parent / 'data.txt')!r}]\n"
        "def train(config, seed):\n"
        "    data = pathlib.Path(os.environ['SWEEPER_PREPARED_DIR'], 'data.txt').read_text()\n"
        "    return toys.where(config, seed) | {'mine': analysis.MINE, 'data': data}\n"
        "train.Config = Config\n"
    )
    (project.parent / "data.txt").write_text("prepared here")
    spec = {"trainable": "trainables:train", "seeds": 12, "resources": {"gpu": 0.5}}
    rows = sweeper.run(spec, "out", address=cluster.address)
    assert list(rows["status"]) == ["completed"] * 12, rows["error"].dropna().iloc[0]
    seen = rows[["mine", "data", "cuda_visible_devices", "sweeper_device"]].drop_duplicates()
    assert seen.to_numpy().tolist() == [[7, "prepared here", "0", "cuda"]]
    assert str(project) not in set(rows["cwd"])
    assert set(rows["node_label"]) == {"a", "b"}
    for _, on_node in rows.groupby("node_label"):
        at_once = [((on_node.began <= t) & (t < on_node.ended)).sum() for t in on_node.began]
        assert max(at_once) == 2  # the card's limit: its CPUs would take 3


def test_data_past_the_limit_of_the_jobs_api_goes_through_s3(cluster, project):
    with (project.parent / "large.bin").open("wb") as file:
        file.write(os.urandom(101 * 2**20) + b"end")
    Path("model.py").write_text(
        "import os, pathlib, pydantic\n"
        "class Config(pydantic.BaseModel):\n"
        "    @classmethod\n"
        "    def prepare(cls, configs):\n"
        "        return [pathlib.Path(os.environ.get('SWEEPER_PREPARED_DIR', '..'), 'large.bin')]\n"
        "def train(config, seed):\n"
        "    (file,) = Config.prepare([])\n"
        "    return {'file': str(file), 'tail': file.read_bytes()[101 * 2**20 :].decode()}\n"
        "train.Config = Config\n"
    )
    spec, out = write_spec(trainable="model.py:train"), "s3://bucket/large"
    cli("submit", spec, "--out", out, "--address", cluster.jobs)
    assert "1 completed" in cli("logs", out, "--follow").stdout
    row = analysis.load(out).iloc[0]
    assert row["tail"] == "end"
    assert Path(row["file"]).is_relative_to(cluster.scratch / "cache")


@pytest.mark.skipif(not os.environ.get("SWEEPER_DATA_DIR"), reason="needs Omniglot's files")
def test_omniglot_reaches_nodes_that_lack_it(cluster):
    tiny = {
        "hidden_dim": 4,
        "latent_dim": 2,
        "max_epochs": 1,
        "iwae_samples": 1,
        "few_shot_tasks": 2,
    }
    spec = {"trainable": "vae", "params": tiny, "resources": {"gpu": 0}}  # The cards are not real.
    rows = sweeper.run(spec, "out", address=cluster.address)
    assert list(rows["status"]) == ["completed"], rows["error"][0]
    assert not list((cluster.scratch / "cache").rglob("*.npz"))


def test_a_request_that_no_node_can_meet_is_refused_at_submission(cluster):
    spec = write_spec(trainable="toys.py:function", resources={"gpu": 2})
    refusal = cli("submit", spec, "--out", "out", "--address", cluster.jobs, expect=2)
    assert "needs 1 CPU and 2 GPU, which no node has" in refusal.stderr


def test_a_job_with_only_failed_runs_left_exits_as_run_does(cluster):
    spec = write_spec(trainable="toys.py:moody", params={"mood": "raise"})
    sweeper.run(spec, "out", in_process=True)
    done = cli("submit", spec, "--out", "out", "--address", cluster.jobs, expect=1)
    assert "1 failed" in done.stderr
    assert "[sweeper:" not in done.stderr


def test_a_wrong_token_or_address_is_refused(cluster):
    submit = ["submit", write_spec(trainable="toys.py:function"), "--out", "out", "--address"]
    wrong = os.environ | {"RAY_AUTH_TOKEN": "not-the-token"}
    refusal = cli(*submit, cluster.jobs, expect=2, env=wrong)
    assert "wants its token" in refusal.stderr
    assert "not-the-token" not in refusal.stderr
    closed = f"127.0.0.1:{support.free_port()}"
    assert "no Ray cluster answers" in cli(*submit, f"http://{closed}", expect=2).stderr
    with pytest.raises(ValueError, match="no Ray cluster answers"):
        sweeper.run("spec.yaml", "out", address=closed)


def test_an_unfit_node_is_named_before_any_training(cluster, project, tmp_path):
    """This one does not share the `hidden` folder, and believes it has another NumPy."""
    hidden = tmp_path / "hidden"
    hidden.mkdir()
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    prefix += ['mount -t tmpfs none "$0" && exec "$@"', str(hidden)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    (tmp_path / "site" / "numpy-0.1.dist-info").mkdir(parents=True)
    (tmp_path / "site/numpy-0.1.dist-info/METADATA").write_text("Name: numpy\nVersion: 0.1\n")
    cluster.add_node("odd", cpus=8, gpus=0, prefix=prefix, PYTHONPATH=str(tmp_path / "site"))
    spec = {"trainable": "toys.py:function", "resources": {"cpu": 8}}
    try:
        with pytest.raises(ValueError, match=r"node .*127\.0\.0\.1.* does not see .*hidden"):
            sweeper.run(spec, hidden / "out", address=cluster.address)
        with pytest.raises(ValueError, match=r"node .* has numpy 0\.1, but the driver has"):
            sweeper.run(spec, "out", address=cluster.address)
    finally:
        cluster.kill_node("odd")
    assert sweeper.status("out")["pending"] == 1


def test_a_submitted_sweep_on_s3_survives_a_lost_node_and_a_stop(cluster, project):
    trace, out = project.parent / "trace", "s3://bucket/a sweep"
    Path("analysis.py").write_text("raise ImportError('not this one')")
    Path(".env").write_text("AWS_SECRET_ACCESS_KEY=" + os.environ["AWS_SECRET_ACCESS_KEY"])
    # Each step waits for the file `open`, up to 0.3 s, so that the test sets the pace.
    Path("model.py").write_text(
        "import os, time, toys\n"
        "class Walk(toys.Walk):\n"
        "    def step(self):\n"
        "        print('on', os.environ.get('NODE_LABEL'))\n"
        f"        time.sleep(0 if os.path.exists({str(project / 'open')!r}) else 0.3)\n"
        "        return super().step()\n"
    )
    params = {"trace": str(trace), "length": 400}
    spec = {"trainable": "model.py:Walk", "params": params, "grid": {"x": [1, 2]}, "seeds": 2}
    spec = write_spec(**spec, resources={"gpu": 0.5}, checkpoint_every=1)
    submit = ["submit", spec, "--out", out, "--address", cluster.jobs]

    cli(*submit)
    wait_for(lambda: len(Sweep(out).names("checkpoints")) == 8)
    assert sweeper.status(out)["state"] == "running"
    assert "still going" in cli(*submit, expect=2).stderr
    with started("logs", out, "--follow") as follower:
        cluster.kill_node("b")
        seen = [follower.stdout.readline()]
        while "retry 1 of 3" not in seen[-1]:
            seen.append(follower.stdout.readline())
            assert seen[-1], seen
        cli("stop", out)
        assert "interrupted by sweeper stop" in follower.communicate(timeout=60)[0]
    status = json.loads(cli("status", out, "--json", "--address", cluster.jobs).stdout)
    assert (status["state"], status["pending"]) == ("interrupted", 4)

    Path("open").touch()
    cli(*submit)
    assert "4 completed" in cli("logs", out, "--follow").stdout
    kept = driver_log.read(Sweep(out))
    assert kept.index("interrupted by sweeper stop") < kept.index("4 completed")
    assert sum(line.endswith(" 1") for line in lines(trace)) == 4  # none started over
    sweeper.run(spec, "local", resources={"gpu": 0}, in_process=True)
    assert_same_numbers(out, "local")
    assert "on a" in cli("logs", out, "--run", analysis.load(out)["run_id"][0]).stdout

    folder = Sweep(out)
    names = [
        *folder.names(""),
        *(f"{d}/{n}" for d in ("runs", "logs", "driver_logs") for n in folder.names(d)),
    ]
    texts = [folder.read(name) or b"" for name in names]
    texts += [path.read_bytes() for path in cluster.scratch.glob("session_2*/logs/job-*")]
    uploaded = cluster.scratch.glob("session_2*/runtime_resources/*/*/project/*")
    texts += [path.read_bytes() for path in uploaded if path.is_file()]
    token = Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
    for secret in (token, os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret.encode() in text for text in texts)


def test_a_rayjob_is_found_by_logs_and_checkpoints_when_ray_stops_it(cluster, project):
    """Submit and stop the manifest's job through the Jobs API, as KubeRay's operator does."""
    from ray.job_submission import JobSubmissionClient

    params = {"trace": str(project / "trace"), "pause": 5}  # Longer than Ray waits by default.
    spec = write_spec(trainable="toys.py:Walk", params=params, checkpoint_every=3600)
    options = ["--kuberay", "--dry-run", "--volume", f"claim:{project}"]
    job = yaml.safe_load(cli("submit", spec, "--out", "out", *options).stdout)["spec"]
    (head,) = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    client = JobSubmissionClient(cluster.jobs)
    job_id = client.submit_job(
        entrypoint=job["entrypoint"].replace(" /project/", f" {project}/"),
        metadata=job.get("metadata"),
        runtime_env={"env_vars": {variable["name"]: variable["value"] for variable in head["env"]}},
    )
    wait_for(lambda: lines("trace"))
    client.stop_job(job_id)
    shown = cli("logs", "out", "--follow", "--address", cluster.jobs).stdout
    assert "interrupted by SIGTERM" in shown
    assert len(Sweep("out").names("checkpoints")) == 1


def test_a_node_that_ray_has_not_yet_missed_does_not_stop_a_new_sweep(cluster):
    cluster.add_node("doomed", cpus=1, gpus=0)
    cluster.kill_node("doomed")
    spec = write_spec(trainable="toys.py:where", seeds=2, resources={"cpu": 1})
    cli("run", spec, "--out", "out", "--address", cluster.address, "--wait-for-nodes")
    assert list(analysis.load("out")["status"]) == ["completed"] * 2


def test_a_sweep_can_wait_for_a_node_that_an_autoscaler_brings(cluster):
    spec = write_spec(trainable="toys.py:where", resources={"cpu": 12})
    waiting = ["--address", cluster.address, "--wait-for-nodes"]
    with started("run", spec, "--out", "out", *waiting) as driver:
        assert any("0 at a time" in line for line in driver.stderr)
        cluster.add_node("late", cpus=12, gpus=0)
        assert driver.wait(90) == 0
    assert analysis.load("out").loc[0, ["node_label", "omp_num_threads"]].tolist() == ["late", "12"]
