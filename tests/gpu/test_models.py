"""The built-in models on a real GPU, alone and in stacks, on random data."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from benchmarks import made_up
from trainables import archive, builtin, context, cuda
from trainables.vae.capture import CAPTURE_VARIABLE
from trainables.vae.model import Batch
from trainables.vae.stack import Training
from trainables.vae.trainable import MamlVae, Vae

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

SMALL = {"hidden_dim": 12, "channels": 2, "latent_dim": 3, "components": 4, "pseudo_std": 0.1}
SMALL |= {"max_epochs": 3, "warmup_epochs": 2, "iwae_samples": 4, "few_shot_tasks": 10}
SCHEMES = {Vae: {"batch_size": 40}, MamlVae: {"tasks_per_step": 2, "inner_lr": 0.001}}
MODELS = [
    {"network": network, "prior": prior}
    for network in ("dense", "conv")
    for prior in ("standard", "mog", "vamp", "pseudo_inputs")
] + [{"likelihood": "logistic"}]
each_model = pytest.mark.parametrize(
    ("kind", "config"),
    [
        pytest.param(
            kind, SMALL | SCHEMES[kind] | model, id="-".join([kind.__name__, *model.values()])
        )
        for kind, model in itertools.product(SCHEMES, MODELS)
    ],
)


@pytest.fixture(scope="module", autouse=True)
def on_the_gpu(tmp_path_factory):
    made_up.write(folder := tmp_path_factory.mktemp("data"), share=0.01)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(context.PREPARED_VARIABLE, str(folder))
        patch.setenv(context.DEVICE_VARIABLE, "cuda")
        with cuda.set_up_for_now(exact=True):
            yield


def members(kind, config):
    return [kind(config | {"lr": 1e-3 * (1 + s), "beta": 1 / (1 + s)}, s) for s in range(3)]


def nats(metrics):
    return {name: value for name, value in metrics.items() if "acc" not in name}


@each_model
def test_loss_and_gradient_match_the_cpu(kind, config):
    run = kind(config, 0)
    batch, results = next(run.training_batches(1)), []
    for device in ("cpu", "cuda"):
        model = run.model.to(device)
        moved = Batch(*(part if part is None else part.to(device) for part in batch))
        loss = run.scheme.terms(model, moved, 1).loss(1)
        results.append((loss, torch.autograd.grad(loss.mean(), list(model.learnt().values()))))
    assert_close(*results, check_device=False, rtol=1e-2, atol=1e-2)


@each_model
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_vae_moves_between_gpu_and_cpu(monkeypatch, kind, config, precision):
    state = None
    for device in ("cuda", "cpu", "cuda"):
        monkeypatch.setenv(context.DEVICE_VARIABLE, device)
        run = kind(config | {"precision": precision}, 0)
        if state:
            run.load_state_dict(archive.loads(state))
        assert all(map(math.isfinite, run.step().values()))
        state = archive.dumps(run.state_dict())
    assert run.step() is None and all(map(math.isfinite, run.evaluate().values()))


@each_model
def test_members_equal_lone_runs_beside_a_nan(kind, config):
    runs, alone = members(kind, config), members(kind, config)[2]
    runs[1].model.network.posterior.bias.data.fill_(math.nan)
    stack = kind.stack(runs)
    for expected in iter(alone.step, None):
        assert stack.step()[2] == pytest.approx(expected, rel=1e-3, abs=1e-2)
    assert nats(stack.evaluate()[2]) == pytest.approx(nats(alone.evaluate()), rel=1e-3, abs=1e-2)


@each_model
def test_training_does_not_synchronise(kind, config):
    run, training = kind(config, 0), Training(members(kind, config))
    run.step(), training.run_epoch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [run.run_epoch(2)["val_loss"], *map(training.step, training.batches([2] * 3))]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.is_cuda for loss in losses)


@each_model
def test_a_captured_step_trains_as_the_eager_one_does(monkeypatch, kind, config):
    histories = []
    for captured in "01":
        monkeypatch.setenv(CAPTURE_VARIABLE, captured)
        stack = kind.stack(members(kind, config))
        histories.append([metrics for _ in range(3) for metrics in stack.step()])
    assert stack.training.step.graphs
    assert_close(*histories, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("exact_gp", {"kernel": "matern32", "ard": True}),
        *(("sparse_gp", {"approximation": name}) for name in ("vfe", "pp", "spgp")),
        ("sparse_gp", {"selection": "greedy"}),
    ],
)
def test_a_gp_moves_between_gpu_and_cpu(monkeypatch, name, params):
    pytest.importorskip("gpytorch", reason="the kernels are GPyTorch's")
    kind = builtin.target_of(name)
    params = params | {"tolerance": 0} | ({"inducing_points": 10} if name == "sparse_gp" else {})
    monkeypatch.setenv(context.DEVICE_VARIABLE, "cpu")
    on_cpu, state = kind(params, 0), None
    for device in ("cuda", "cpu"):
        monkeypatch.setenv(context.DEVICE_VARIABLE, device)
        run = kind(params, 0)
        assert run.inputs.device.type == device
        if state:
            run.load_state_dict(archive.loads(state))
        assert run.step() == pytest.approx(on_cpu.step(), rel=1e-2)
        state = archive.dumps(run.state_dict())
