"""A member of a stack is the run that it would be alone."""

import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch.testing import assert_close

from sweeper_common.errors import InputError
from tests.trainables.vae.conftest import MODELS
from trainables import archive
from trainables.stacking import CannotStack
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.trainable import MamlVae, Vae

OWN = "tests.trainables.vae.modules"
slow = pytest.mark.slow


@pytest.fixture
def small(small, tmp_path_factory):
    """A hundred digits, so that an epoch is two or three steps."""
    file = tmp_path_factory.getbasetemp() / "few.npz"
    if not file.exists():
        pixels, labels = load_digits(n_class=5, return_X_y=True)
        np.savez(file, x=pixels[:100], y=labels[:100])
    return small | {"dataset": str(file), "image_size": 8, "iwae_samples": 2, "few_shot_tasks": 50}


def sized(kind):
    tasks = {"tasks_per_step": 7, "support_size": 1, "query_size": 2, "inner_lr": 0.01}
    return {"batch_size": 40, "adapt_images": 1} if kind is Vae else tasks


def varied(kind, config, count):
    """Configurations that differ in every number that may differ."""
    return [
        config
        | {"lr": 2e-3 * (1 + i % 3), "beta": 1 / (1 + i % 4), "warmup_epochs": i % 3}
        | {"max_epochs": 3 - i % 2, "mog_init_std": 1 / (1 + i), "pseudo_std": 0.2 * (i % 2)}
        | sized(kind)
        | ({} if kind is Vae else {"inner_lr": 0.01 / (1 + i)})
        for i in range(count)
    ]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        allowed = 1 if "acc" in name else 2e-3  # One query may fall on the other side.
        assert found[name] == pytest.approx(value, abs=allowed, rel=1e-4), name


def assert_as_alone(run, history, final):
    alone = type(run)(run.config.model_dump(), run.seed)
    for found, expected in zip(history, iter(alone.step, None), strict=True):
        assert_same(found, expected)
    assert_same(final, alone.evaluate())
    # Before batch norm, a pixel that is ink in a whole batch has a gradient of mere rounding, which
    # Adam scales up to a step.
    has_norm = (run.config.network_options or {}).get("layer") == "batch_norm"
    assert_close(run.state_dict(), alone.state_dict(), rtol=1e-2, atol=2e-2 if has_norm else 2e-3)


def to_the_end(runs):
    stack = type(runs[0]).stack(runs)
    steps = list(iter(stack.step, [None] * len(runs)))
    return [list(filter(None, history)) for history in zip(*steps, strict=True)], stack.evaluate()


QUICK = [("dense-vamp", 3), ("dense-pseudo_inputs", 3), ("conv-mog", 3)]


@pytest.mark.parametrize(
    ("model", "size"),
    [
        pytest.param(*case, marks=[] if case in QUICK else slow)
        for case in itertools.product(MODELS, (1, 3, 16))
    ],
)
@pytest.mark.slow
def test_members_equal_lone_runs_through_a_nan_and_a_kill(kind, small, model, size):
    configs = varied(kind, small | MODELS[model], size)
    runs = [kind(config, seed) for seed, config in enumerate(configs)]
    if size > 1:
        runs[1].model.network.posterior.bias.data.fill_(math.nan)
    untrained = archive.dumps(runs[-1].state_dict())
    firsts = kind.stack(runs).step()
    # The kill comes when all but the last have written their checkpoints.
    saved = [archive.dumps(run.state_dict()) for run in runs[:-1]] + [untrained]
    runs = [kind(config, seed) for seed, config in enumerate(configs)]
    for run, state in zip(runs, saved, strict=True):
        run.load_state_dict(archive.loads(state))
    histories, finals = to_the_end(runs)

    assert_as_alone(runs[-1], histories[-1], finals[-1])
    if size > 1:
        assert math.isnan(firsts[1]["train_loss"]) and not histories[1] and finals[1] == {}
        assert_as_alone(runs[0], [firsts[0], *histories[0]], finals[0])


@pytest.mark.parametrize(
    "more",
    [
        {"likelihood": "logistic", "both_nlls": True},
        {"binarization": "bernoulli", "prior": "vamp", "both_nlls": True},
        {"prior": f"{OWN}:Normal", "network": f"{OWN}:Network", "both_nlls": True},
        pytest.param({"prior": "vamp", "network": f"{OWN}:Network"}, marks=slow),
        pytest.param({"likelihood": f"{OWN}:Likelihood", "both_nlls": True}, marks=slow),
        pytest.param(  # With this likelihood the rows are vectors.
            {"likelihood": "gaussian", "prior": "vamp", "mixture_weights": "learnt"}
            | {"optimizer": "normalized_adam", "both_nlls": True},
            marks=slow,
        ),
        pytest.param(MODELS["conv-mog"] | {"optimizer": "normalized_adam"}, marks=slow),
        pytest.param(
            {"network": f"{OWN}:Network", "network_options": {"layer": "batch_norm"}}, marks=slow
        ),
    ],
)
def test_other_likelihoods_custom_modules_and_the_second_nll_stack_too(kind, small, more):
    configs = varied(kind, small | more, 2)
    runs = [kind(config, seed) for seed, config in enumerate(configs)]
    histories, finals = to_the_end(runs)
    assert_as_alone(runs[1], histories[1], finals[1])


@pytest.mark.parametrize(
    "more",
    [
        {"inner_steps": 2},
        {"first_order": True},
        {"adapt": "prior", "mixture_weights": "learnt"},
        {"adapt": "encoder"},
        {"train_ways": 2},
    ],
)
@pytest.mark.slow
def test_other_inner_loops_stack_too(small, more):
    configs = varied(MamlVae, small | more | {"prior": "pseudo_inputs"}, 2)
    runs = [MamlVae(config, seed) for seed, config in enumerate(configs)]
    histories, finals = to_the_end(runs)
    assert_as_alone(runs[1], histories[1], finals[1])


def test_seeds_stop_early_on_their_own_and_a_member_can_go_on_alone(small):
    config = small | {"lr": 0.1, "max_epochs": 99, "patience": 1, "batch_size": 20}
    runs = [Vae(config, seed) for seed in range(4)]
    firsts = Vae.stack(runs).step()
    rest = list(iter(runs[0].step, None))
    assert_as_alone(runs[0], [firsts[0], *rest], runs[0].evaluate())
    histories, finals = to_the_end(runs[1:])
    assert len(set(map(len, histories))) > 1
    for run, first, history, final in zip(runs[1:], firsts[1:], histories, finals, strict=True):
        assert_as_alone(run, [first, *history], final)
        assert all(p.untyped_storage().nbytes() == p.nbytes for p in run.model.parameters())


def test_a_stack_in_bfloat16_follows_its_lone_runs(kind, small):
    config = small | sized(kind) | {"precision": "bfloat16", "prior": "vamp"}
    found = kind.stack([kind(config, seed) for seed in range(2)]).step()
    assert found[1] == pytest.approx(kind(config, 1).step(), rel=0.02)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"network": f"{OWN}:Network", "network_options": {"layer": "dropout"}}, "torch.vmap"),
        ({"prior": f"{OWN}:Shifted"}, "other numbers in a stack"),
    ],
)
def test_custom_code_that_cannot_stack_says_why_and_changes_nothing(small, more, reason):
    more = more | sized(Vae)
    runs = [Vae(small | more, seed) for seed in range(2)]
    state = torch.get_rng_state()
    with pytest.raises(CannotStack, match=reason):
        Vae.stack(runs)
    assert torch.get_rng_state().equal(state)
    assert_close(runs[1].state_dict(), Vae(small | more, 1).state_dict())


def test_one_members_error_is_its_own(small):
    own = {"prior": f"{OWN}:Normal", "prior_options": {"mistake": "constant"}, "latent_dim": 8}
    own |= {"dataset": "digits"}
    runs = [Vae(small | own | {"lr": lr, "warmup_epochs": 0}, 0) for lr in (1e-9, 0.05)]
    runs[0].model.prior.module.log_scale.data.fill_(5)
    sound, failed = Vae.stack(runs).step()
    assert sound["val_rate"] > 0 and isinstance(failed, InputError)


def test_on_a_cpu_only_small_dense_models_are_stacked():
    small = {"dataset": "digits", "hidden_dim": 64}
    assert VaeConfig(**small).stack_limit("cpu") == MamlVaeConfig(**small).stack_limit("cpu") == 16
    for large in (VaeConfig(), VaeConfig(**small, network="conv")):
        assert large.stack_limit("cpu") == 1 < large.stack_limit("cuda")


@slow
@pytest.mark.parametrize("model", ["dense-vamp", "conv-mog"])
def test_the_estimate_of_memory_is_on_the_safe_side(kind, small, model):
    config = small | MODELS[model] | {"dataset": "digits", "hidden_dim": 100}
    with torch.profiler.profile(profile_memory=True) as profile:
        kind.stack([kind(config, seed) for seed in range(3)]).step()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    peak = torch.tensor([change for _, change in changes]).cumsum(0).max()
    assert 1 < 3 * kind(config, 0).stack_bytes() / peak < 4
