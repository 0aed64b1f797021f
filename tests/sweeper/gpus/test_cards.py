"""Placing runs on cards, and telling a card's fault from a run's, on readings that are made up."""

import os
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

from analysis.record import Sweep
from sweeper import api
from sweeper.executors.tune import private_ray
from sweeper.gpus import cards, nvml, usage
from sweeper.gpus.cards import Cards, NoCard
from sweeper.gpus.ledger import Card, Claim, Ledger
from sweeper.gpus.meter import Meter
from sweeper.gpus.nvml import GB, Reading
from sweeper.planning.stacks import Stacks
from sweeper.resources import Layout, ResourceRequest
from sweeper.runs import Run
from sweeper.sources.choice import source_for
from sweeper.worker import environment
from tests.support import ROOT

RUN = Run("id", "train", {}, 0)
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def held(gb, **more):
    return Reading("H100", 80 * GB, int(gb * GB), **more)


def ledger_of(*readings):
    book = Ledger({str(index): Card(str(index)) for index in range(len(readings))})
    for card, now in zip(book.cards.values(), readings, strict=True):
        card.update(now, has_runs=False)
    return book


def placed(book, worker, gpu):
    book.place(worker, list(book.cards), claim := book.claims.get(worker) or Claim([], gpu))
    return ",".join(claim.cards) if claim.is_running else None


@pytest.fixture
def node(monkeypatch, tmp_path):
    """The readings by card, and a function that gives a worker on them."""
    readings = {"0": held(0), "1": held(0)}
    monkeypatch.setattr(nvml, "read", readings.get)
    monkeypatch.setattr(cards, "_PATIENCE_SECONDS", 0)
    return readings, lambda: Cards(list(readings), tmp_path / "cards.json", print, lambda: False)


def attempt(worker, gpu=1):
    with worker.taken((RUN,), gpu) as variables:
        return variables["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize("runs", [3, 8, 12, 32])
def test_no_card_takes_a_second_run_before_all_have_one(runs):
    book = ledger_of(*[held(0)] * 8)
    loads = Counter(placed(book, str(worker), 0.25) for worker in range(runs))
    assert sorted(loads.values()) == sorted(Counter(run % 8 for run in range(runs)).values())


@pytest.mark.parametrize(
    ("readings", "gpu", "places"),
    [
        ([held(30), held(2)], 0.5, ["1", "1", None]),
        ([held(1, use=0.9, processes={1: GB}), held(0)], 1, ["1", None]),
        ([held(1, use=0.0, processes={1: GB}), held(0)], 1, ["0", "1"]),
        ([Reading(fault="lost"), held(0), held(0)], 2, ["1,2", None]),
        ([held(30)], 1, ["0"]),  # A notebook on the only card stops no sweep.
        ([held(60)], 1, [None]),
        ([held(60)], 0.25, ["0", "0", None]),
        ([held(0, is_exclusive=True)], 0.25, ["0", None]),
        ([held(1, is_exclusive=True, processes={1: GB})], 0.25, [None]),
        ([Reading(), Reading()], 1, ["0", "1"]),
    ],
)
def test_busy_cards_are_used_only_if_there_is_no_other(readings, gpu, places):
    book = ledger_of(*readings)
    assert [placed(book, str(worker), gpu) for worker in range(len(places))] == places


@pytest.mark.parametrize("seed", range(5))
def test_no_card_is_overfilled_and_no_large_claim_starves(seed):
    draw, book, waited = random.Random(seed), ledger_of(*[held(0)] * 3), Counter()
    for _ in range(3000):
        worker = str(draw.randrange(12))
        if (claim := book.claims.get(worker)) and claim.is_running:
            del book.claims[worker], waited[worker]
        elif not placed(book, worker, draw.choice([0.25] * 8 + [0.5, 1, 2])):
            waited[worker] += 1
        assert all(sum(c.share for c in book.running_on(name)) <= 1 for name in book.cards)
        assert max(waited.values(), default=0) < 40


def test_a_card_that_a_colleague_takes_meanwhile_is_charged_to_no_run(node):
    readings, worker = node[0], node[1]()
    assert attempt(worker) == "0"
    assert not worker.excuse(RUN, NO_MEMORY)  # It had a whole card, and there is no larger one.
    readings["0"] = held(70)
    assert not worker.excuse(RUN, "ValueError: lr") and not worker.hindrance("ValueError: lr")
    assert "another program has taken the memory of GPU 0" in worker.excuse(RUN, NO_MEMORY)
    assert attempt(worker) == "1"
    readings["1"] = held(70)
    with pytest.raises(NoCard):
        attempt(worker)
    assert not worker.is_usable()
    readings["0"] = held(0)
    assert worker.is_usable()


def test_a_run_that_is_out_of_memory_moves_to_a_card_with_more(node):
    readings, worker = node[0], node[1]()
    readings["0"] = held(15)
    assert attempt(worker) == "0"
    assert "out of the 65 GB" in worker.excuse(RUN, NO_MEMORY)
    assert attempt(worker) == "1"
    assert not worker.excuse(RUN, NO_MEMORY)


def test_small_jobs_on_one_node_do_not_report_their_cards_as_one(node, monkeypatch, tmp_path):
    """Slurm shows each job only its own card, as number 0."""
    states = []
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "42")
    for task in "12":
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        Cards(["0"], tmp_path / f"{task}.json", states.append, lambda: False).watch()
    assert [state.host for state in states] == [f"{os.uname().nodename}/42_{n}" for n in "12"]


def test_a_share_doubles_until_the_run_is_alone(node):
    readings, new_worker = node
    del readings["1"]
    worker = new_worker()
    for more in (0.5, 1):
        with new_worker().taken((RUN,), 0.25):
            attempt(worker, 0.25)
        assert not worker.excuse(RUN, "RuntimeError: can't allocate memory")  # That is the host's.
        assert f"now gets {more} GPU" in worker.excuse(RUN, NO_MEMORY)
    attempt(worker, 0.25)
    assert not worker.excuse(RUN, NO_MEMORY)


def test_a_card_that_fails_is_rested_but_a_run_is_not_excused_for_ever(node, monkeypatch):
    worker, error = node[1](), "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert attempt(worker) == "0"
    assert "GPU 0" in worker.excuse(RUN, error) and "ECC" in worker.hindrance(error)
    assert attempt(node[1]()) == "1"
    monkeypatch.setattr(cards, "_SUSPECT_SECONDS", 0)
    excuses = [attempt(worker) and worker.excuse(RUN, error) for _ in range(6)]
    assert list(map(bool, excuses)) == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("processes", "runs", "columns"),
    [
        ({os.getpid(): 3 * GB, 1: 4 * GB}, 2, {"gpu_peak_gb": 3, "gpu_use": 0.3}),
        ({2**22: 7 * GB}, 1, {"gpu_peak_gb": 7, "gpu_use": 0.6}),  # The ids are a host's.
        ({2**22: 7 * GB}, 2, {}),
    ],
)
def test_memory_is_recorded_only_where_it_is_known_to_be_the_runs(processes, runs, columns):
    meter = Meter()
    for _ in range(10):
        meter.add(Card("0", others=GB), held(8, use=0.6, processes=processes), runs)
    assert meter.columns() == (columns and columns | {"gpu_total_gb": 80})
    assert not meter.is_unused


@pytest.mark.parametrize(
    ("peak", "use", "asked", "cores", "advised"),
    [
        (10, 0.05, (1, 1), 16, "{cpu: 1, gpu: 0.14}"),  # Seven fit in 72 GB.
        (2, 0.3, (1, 1), 16, "{cpu: 1, gpu: 0.33}"),
        (2, 0.05, (8, 0.25), 8, "{cpu: 1, gpu: 0.12}"),
        (2, 0.05, (1, 1), 2, "{cpu: 1, gpu: 0.5}"),
        (30, 0.25, (1, 0.25), 16, "{cpu: 1, gpu: 0.5}"),
        (2, 0.25, (1, 0.25), 16, None),
        (2, None, (1, 1), 16, None),
    ],
)
def test_the_advice_is_bounded_by_memory_time_and_cores(project, peak, use, asked, cores, advised):
    name, folder = "toys.py:function", Sweep("out")
    row = {"trainable": name, "status": "completed", "gpu_total_gb": 80.0}
    results = pa.Table.from_pylist([row | {"gpu_peak_gb": peak, "gpu_use": use}])
    with api.planned({"trainable": name}) as plan:
        api.run({"trainable": name}, "out", in_process=True)
        job = plan.job(folder, folder.results_table())
    (line,) = usage.advice(results, job, Layout({name: ResourceRequest(*asked)}, 1, cores))
    assert advised in line if advised else "resources" not in line


@pytest.mark.parametrize(
    ("stack", "asked", "gpu"), [("auto", 0.25, 1), (4, None, 1), (4, 0.5, 0.5), (1, None, 0.25)]
)
def test_a_stack_takes_a_whole_card(stack, asked, gpu):
    spec = {"trainable": "vae", "stack": stack, "resources": {"gpu": asked}}
    with api.planned(spec | {"params": {"dataset": "digits"}}) as plan:
        assert plan.requests()["vae"].gpu == gpu


@pytest.mark.parametrize("seeds", [9, 20, 32])
def test_auto_makes_a_stack_for_each_card(project, seeds):
    spec = {"trainable": "vae", "stack": "auto", "seeds": seeds, "params": {"dataset": "digits"}}
    with api.planned(spec) as plan:
        runs = source_for(plan, Sweep("out")).start(())
        groups = Stacks(plan).group(runs, Layout(plan.requests(), 8))
    assert len(groups) == 8 and sum(map(len, groups)) == seeds


@pytest.mark.parametrize(
    ("imports", "gpu"),
    [("timm", 1), ("stable_baselines3", 1), ("linear_operator", 1), ("pandas, sklearn, ray", 0)],
)
def test_a_command_gets_a_gpu_if_what_it_imports_is_built_on_a_framework(project, imports, gpu):
    Path("train.py").write_text(f"import {imports}\n")
    with api.planned({"command": "python train.py"}) as plan:
        assert [request.gpu for request in plan.requests().values()] == [gpu]


def test_amd_cards_are_named_as_ray_wants_and_hidden_from_a_run_without(monkeypatch, tmp_path):
    from ray._private.accelerators import AMDGPUAcceleratorManager as amd

    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,6")
    with environment.borrowed(private_ray.environment(tmp_path)):
        assert amd.get_current_process_visible_accelerator_ids() == ["0", "1"]
        with environment.borrowed(environment.variables_for(ResourceRequest(1, 0))):
            assert amd.get_current_process_visible_accelerator_ids() == []


def test_the_image_has_a_compiler_and_looks_where_gke_puts_the_driver():
    recipe = (ROOT / "Dockerfile").read_text()
    assert " g++ " in recipe and "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in recipe
