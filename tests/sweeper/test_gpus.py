"""How runs meet CUDA. A pretended card stands in here, and tests/gpu has the real thing."""

import os
import sys
import types
from pathlib import Path

import pytest
import torch

import sweeper
from sweeper_common.errors import InputError
from trainables import archive, context, cuda, global_random
from trainables.metrics import RunFailed

pytestmark = [
    pytest.mark.usefixtures("project"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to have a card"),
]


@pytest.fixture
def card(monkeypatch):
    """The calls of `torch.cuda` that Sweeper makes, with torch's late start and late errors."""
    card = types.SimpleNamespace(is_started=False, has_failed=False, seed=0, generator=0)

    def start():
        if not card.is_started:  # torch applies a waiting seed last, over any waiting state.
            card.is_started, card.generator = True, card.seed

    def synchronize():
        if card.has_failed:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def seed(value):
        card.seed = card.generator = value

    calls = {
        "is_available": lambda: os.environ.get("CUDA_VISIBLE_DEVICES") != "",
        "device_count": lambda: 1,
        "get_device_name": lambda index=0: "Tesla V100",
        "get_device_capability": lambda index: (7, 0),
        "get_arch_list": lambda: ["sm_75", "sm_90", "sm_100", "compute_120"],
        "init": start,
        "is_initialized": lambda: card.is_started,
        "synchronize": synchronize,
        "empty_cache": synchronize,
        "manual_seed_all": seed,
        "get_rng_state_all": lambda: [torch.tensor([card.generator % 256], dtype=torch.uint8)],
        "set_rng_state_all": lambda states: setattr(card, "generator", int(states[0])),
    }
    for name, call in calls.items():
        monkeypatch.setattr(torch.cuda, name, call)
    monkeypatch.setattr(torch, "ones", lambda size, device: start() or torch.tensor([1.0]))
    monkeypatch.setattr(torch, "pretended_card", card, raising=False)
    return card


def run(body, head="", **spec):
    Path("model.py").write_text(f"import os, torch\n{head}\ndef train(config, seed):\n    {body}\n")
    return sweeper.run({"trainable": "model.py:train"} | spec, "out", in_process=True)


def test_a_failed_kernel_is_charged_to_its_run_and_the_next_gets_a_new_process(card, monkeypatch):
    started = []

    def forked(self, orders, request, context):
        started.append(orders[0].run.seed)
        return sweeper.worker.records.new_record(self._job, orders[0].run, "completed")

    monkeypatch.setattr("sweeper.worker.forked.ForkedRunner.run", forked)
    rows = run("torch.pretended_card.has_failed |= seed == 1; return {'loss': 1}", seeds=4)
    assert list(rows["status"]) == ["completed", "failed", "completed", "completed"]
    assert "device-side assert" in rows["error"][1]
    assert started == [2, 3]


@pytest.mark.parametrize(
    ("platform", "is_built", "cause"),
    [
        ("darwin", False, "Apple Silicon"),
        ("linux", False, "is a CPU build"),
        ("linux", True, "finds no card, or no driver"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_by_name(monkeypatch, platform, is_built, cause):
    monkeypatch.setattr(cuda, "sys", types.SimpleNamespace(platform=platform, modules=sys.modules))
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    with pytest.raises(InputError, match=f"needs a GPU, but .*{cause}.*--gpus 0"):
        run("return {'loss': 1}", resources={"gpu": 1})
    monkeypatch.setenv(context.DEVICE_VARIABLE, "cuda")
    with pytest.raises(RunFailed, match=cause):
        context.device()


@pytest.mark.parametrize(
    ("imports", "form", "is_tried"),
    [
        ("torch, lightning", {"trainable": "model.py:train"}, True),
        ("pytorch_lightning", {"trainable": "model.py:train"}, True),
        ("torch, transformers", {"trainable": "model.py:train"}, True),
        ("torch, jax", {"trainable": "model.py:train"}, False),
        ("torch", {"command": "python model.py"}, False),
    ],
)
def test_our_torch_is_tried_only_for_runs_that_would_compute_with_it(imports, form, is_tried):
    Path("model.py").write_text(f"def train(config, seed):\n    import {imports}\n")
    cause = "finds no card|CPU build|Apple Silicon" if is_tried else "which no node has"
    with pytest.raises(InputError, match=cause):
        sweeper.run(form | {"resources": {"gpu": 1}}, "out", in_process=True)


def test_a_card_too_old_is_refused(card, monkeypatch):
    def no_kernel(size, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", no_kernel)
    cause = "the Tesla V100 has compute capability 7.0, and this build"
    with pytest.raises(InputError, match=rf"{cause} .* needs at least 7\.5"):
        run("return {'loss': 1}")


def test_a_cpu_build_does_without_a_card_unless_that_was_given(card, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert list(run("return {'loss': 1}")["device"]) == ["cpu"]
    assert "use the CPU, because torch" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match="is a CPU build"):
        run("return {'loss': 1}", seeds=2)


def test_one_broken_card_of_several_refuses_no_sweep(card, monkeypatch):
    def ones(size, device):
        if device == "cuda:0":
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return torch.tensor([1.0])

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    assert "ECC" in cuda.problem()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert cuda.problem() is None


def test_the_generator_is_restored_before_cuda_has_started(card):
    global_random.seed(1)
    torch.cuda.init()
    card.generator += 40
    saved = archive.loads(archive.dumps(global_random.state()))
    for state in (saved, saved | {"cuda": saved["cuda"][0]}):  # Older checkpoints have one card's.
        card.is_started = False
        global_random.seed(1)
        global_random.restore(state)
        torch.cuda.init()
        assert card.generator == 41


@pytest.mark.parametrize(
    ("body", "recorded"),
    [
        ("pass", "TF32 on, may vary"),
        ("torch.backends.cudnn.allow_tf32 = False", "TF32 off, may vary"),
        ("torch.use_deterministic_algorithms(True, warn_only=True)", "TF32 on, may vary"),
        ("torch.use_deterministic_algorithms(True)", "TF32 on, deterministic"),
    ],
)
@pytest.mark.slow
def test_precision_and_determinism_are_set_recorded_and_put_back(card, body, recorded):
    rows = run(f"{body}; return {{'loss': 1}}")
    assert list(rows["device"]) == [f"cuda (Tesla V100, {recorded})"]
    assert cuda.settings() == "TF32 on, may vary"
    assert torch.backends.cudnn.allow_tf32 and not torch.backends.cudnn.deterministic


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.9", reason="has neither setting")
def test_the_users_precision_can_be_read_and_inductor_may_tune(card):
    body = """from torch._inductor import config as inductor
    with torch.backends.flags(fp32_precision="tf32"):
        return {"tf32": torch.backends.cudnn.allow_tf32, "tunes": not inductor.deterministic}"""
    rows = run(body)
    assert rows["tf32"][0] and rows["tunes"][0], rows["error"][0]


def test_no_gpu_hides_the_cards_from_the_import_and_the_run(card):
    body = "return {'on_import': SEEN, 'in_run': torch.cuda.is_available()}"
    rows = run(body, "SEEN = torch.cuda.is_available()", resources={"gpu": 0})
    assert not rows["on_import"][0] and not rows["in_run"][0]
    assert torch.cuda.is_available()


@pytest.mark.slow
def test_a_process_that_has_used_cuda_gives_a_run_without_a_gpu_its_own(card):
    torch.cuda.init()
    rows = run("return {'pid': os.getpid()}", resources={"gpu": 0})
    assert rows["pid"][0] != os.getpid()


@pytest.mark.slow
@pytest.mark.ray
def test_preflight_tries_cuda_on_a_node_that_claims_a_gpu(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    spec = {"trainable": "vae", "params": {"dataset": "digits"}, "resources": {"gpu": 1}}
    with pytest.raises(InputError, match=r"needs a GPU, but on node .* (CPU build|finds no card)"):
        sweeper.run(spec, "out")
    assert not list(Path("out/runs").glob("*"))
