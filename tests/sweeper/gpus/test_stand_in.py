"""Sweeps with real Ray and torch, on a stand-in for NVIDIA's management library."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

import analysis
import sweeper
from tests.support import ROOT, cli, started, wait_for, write_spec

pytestmark = pytest.mark.slow

# The VAE computes on the CPU, but holds the card that it was given until all eight are held.
VAE_ON_THE_CPU = """
import os, sys

if "cuda.problem()" in " ".join(sys.orig_argv):
    os._exit(0)
if "sweeper.worker.keeper" in " ".join(sys.orig_argv):
    import on_card
    from trainables import context

    context.device = lambda: (on_card.take(), on_card.meet(8), "cpu")[-1]
"""


def spec(body, head="", **keys):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    Path("model.py").write_text(
        f"from on_card import *\n{head}\ndef train(config, seed):\n{body}\n"
    )
    return write_spec(trainable="model.py:train", **keys)


def python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


@pytest.mark.ray
def test_runs_spread_before_they_share_and_their_use_is_shown(server):
    server.has(cards=3, cores=4)
    body = """
        card = take(mb=10 * 1024)
        until(lambda: (CARDS / "seen").exists())
        return {"card": int(card)}
    """
    with started("run", spec(body, seeds=4, resources={"gpu": 0.25}), "--out", "out") as driver:
        wait_for(lambda: any(server.folder.glob("*.*")), 200)

        def loads():
            cards = sweeper.status("out")["cards"]
            return sorted((len(card["run_ids"]), card["used_gb"]) for card in cards)

        wait_for(lambda: loads() == [(1, 10), (1, 10), (2, 20)], 200)
        assert "20.0 of 80 GB   20% busy  2 runs" in cli("status", "out").stdout
        (server.folder / "seen").touch()
        assert driver.wait(90) == 0
    rows = analysis.load("out")
    assert set(rows["card"]) == {0, 1, 2}
    assert set(rows["gpu_peak_gb"]) == {10} and set(rows["gpu_total_gb"]) == {80}
    assert rows["gpu_use"].max() == pytest.approx(0.1, abs=0.02)
    assert "took up to 10.0 of a card's 80 GB" in cli("status", "out").stdout


@pytest.mark.ray
def test_a_colleagues_card_is_left_out_and_taken_back(server):
    server.has(cards=3, cores=3)
    server.set(1, others_gb=78)
    server.set(2, error=15)
    body = """
        card = take()
        if float((CARDS / card).read_text().split()[1]):
            raise RuntimeError("CUDA out of memory")
        if seed >= 12:
            (CARDS / "late").touch()
            meet(2)
        return {"card": int(card)}
    """
    arguments = spec(body, seeds=16, resources={"gpu": 1}, retries=0), "--out", "out"
    with started("run", *arguments) as driver:
        wait_for((server.folder / "late").exists, 200)
        server.set(1)
        said = driver.communicate(timeout=200)[1]
    rows = analysis.load("out")
    assert list(rows["status"]) == ["completed"] * 16
    assert set(rows["card"]) == {0, 1}
    host = os.uname().nodename
    assert f"GPU 1 of {host} is left out while others are free: other programs hold 78" in said
    assert f'GPU 2 of {host} is left out: the driver reports "GPU is lost"' in said
    assert f"GPU 1 of {host} is free again" in said


@pytest.mark.ray
def test_on_a_ray_that_is_not_ours_a_worker_keeps_to_its_card_and_gives_runs_back(
    server, tmp_path, monkeypatch
):
    server.has(cards=2)
    server.set(0, others_gb=78)
    (tmp_path / "sitecustomize.py").write_text("import os\nos.environ.pop('SWEEPER_CARDS', '')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    body = "time.sleep(0 if seed else 12); return {'card': int(os.environ['CUDA_VISIBLE_DEVICES'])}"
    done = cli("run", spec(body, seeds=6), "--out", "out", "--gpus", 1)
    rows = analysis.load("out")
    assert list(rows["card"]) == [1] * 6
    assert rows["device"][0] == "cuda (not used)" and "did not use it" in done.stderr
    assert "has no room for a run, so its workers wait" in done.stderr


@pytest.mark.ray
def test_a_run_that_is_out_of_memory_gets_more_of_its_card(server):
    server.has(cards=1)
    body = """
        take(mb=50 * 1024)
        meet(2)
        time.sleep(1.5)
        if len(holders()) > 1:
            raise RuntimeError("CUDA out of memory. Tried to allocate 50.00 GiB")
        return {"loss": 1}
    """
    done = cli("run", spec(body, seeds=3, resources={"gpu": 0.5}, retries=0), "--out", "out")
    assert list(analysis.load("out")["status"]) == ["completed"] * 3
    assert "ran out of memory on a shared card, and now gets 1 GPU" in done.stderr
    assert "`resources: {cpu: 1, gpu: 1}` would fill each card with 1 run" in done.stderr


@pytest.mark.ray
def test_each_mig_slice_counts_as_a_card(server):
    server.has(cards=1)
    server.set(0, slices=2)
    body = "card = take(); meet(2); return {'card': card}"
    cli("run", spec(body, seeds=2, resources={"gpu": 1}), "--out", "out")
    assert set(analysis.load("out")["card"]) == {"MIG-101", "MIG-201"}


@pytest.mark.ray
@pytest.mark.parametrize("stack", ["auto", 1])
def test_eight_cards_are_all_busy_with_the_vae_preset(server, tmp_path, monkeypatch, stack):
    if stack == 1 and not os.environ.get("SWEEPER_TEST_EIGHT_CARDS"):
        pytest.skip("takes a minute; set SWEEPER_TEST_EIGHT_CARDS=1")
    server.has(cards=8, cores=8)
    (tmp_path / "sitecustomize.py").write_text(VAE_ON_THE_CPU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    preset = yaml.safe_load((ROOT / "search_spaces/presets/quickstart.yaml").read_text())
    preset["params"] |= {"max_epochs": 2, "iwae_samples": 4, "few_shot_tasks": 4}
    preset |= {"seeds": 2 if stack == "auto" else 1, "stack": stack, "decide": None}
    with started("run", write_spec(**preset), "--out", "out") as driver:
        said = driver.communicate(timeout=900)[1]
    assert driver.returncode == 0, said
    assert {file.stem for file in server.folder.glob("*.*")} == set("01234567")
    stacked = sum("in a stack of 2" in log.read_text() for log in Path("out").rglob("*.log"))
    assert stacked == (16 if stack == "auto" else 0)


def test_asking_for_a_card_at_the_top_of_a_file_keeps_the_import_shared(server):
    server.has(cards=1)
    head = """
import pydantic, torch
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IMPORTED_IN = int(os.readlink("/proc/self"))

class Config(pydantic.BaseModel):
    def preload(self):
        pass

def unused():  # With a second framework, nothing tries a kernel on the stand-in.
    import cupy
"""
    body = "return {'device': DEVICE, 'is_fork': IMPORTED_IN != os.getpid()}"
    path = spec(body, head, seeds=2, timeout=200)
    with open("model.py", "a") as file:
        file.write("train.Config = Config\n")
    done = cli("run", path, "--out", "out", "--in-process")
    assert "imports it anew" not in done.stderr
    rows = analysis.load("out")
    assert list(rows["reported/device"]) == ["cuda"] * 2 and rows["is_fork"].all()


def test_a_driver_that_torch_cannot_use_stops_the_sweep(server):
    server.has(cards=1)
    path = spec("return {'loss': 1}", "import torch")
    refusal = cli("run", path, "--out", "out", "--in-process", expect=2)
    assert "no driver new enough" in refusal.stderr and "--gpus 0" in refusal.stderr


def test_a_driver_that_is_half_updated_stops_the_sweep(server, monkeypatch):
    monkeypatch.setenv("STAND_IN_ERROR", "18")
    refusal = cli("run", spec("import jax"), "--out", "out", "--in-process", expect=2)
    assert "between an update and a reboot" in refusal.stderr


def test_jax_reserves_no_card_and_may_not_fall_back(server):
    server.has(cards=1)
    head = """
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options as options
assert options()["preallocate"] is False  # In the driver too.
def unused():
    import jax
"""
    body = "return {'platforms': os.environ['JAX_PLATFORMS']}"
    cli("run", spec(body, head, timeout=200), "--out", "out", "--in-process", "--gpus", 1)
    assert analysis.load("out")["platforms"][0] == "cuda,cpu"


@pytest.mark.parametrize(
    ("given", "names"),
    [(None, "0 MIG-102 MIG-202 2"), ("2,0", "2 0"), ("2,7,0", "2"), ("GPU-3", "GPU-3"), ("-1", "")],
)
def test_the_visible_cards_are_those_that_cuda_would_see(server, monkeypatch, given, names):
    server.has(cards=3)
    server.set(1, slices=2)
    if given:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    program = (
        "from sweeper.gpus.nvml import *; print([(n, read(n).total >> 30) for n in visible()])"
    )
    assert python(program) == str([(name, 80) for name in names.split()])
