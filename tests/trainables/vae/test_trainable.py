import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch.testing import assert_close

from trainables import archive
from trainables.vae import epochs, feed
from trainables.vae.streams import Stream
from trainables.vae.trainable import MamlVae, Vae


def history(run):
    return list(iter(run.step, None))


def independent_pixels(run):
    """The validation NLL of the model that knows only each pixel's frequency in training."""
    train, val = run.feed.images.train, run.feed.images.held_out["val"]
    frequencies = (train.sum(0) + 1) / (len(train) + 2)
    return -torch.distributions.Bernoulli(frequencies).log_prob(val.float()).sum(-1).mean().item()


def resumed(kind, config, run):
    fresh = kind(config, run.seed)
    fresh.load_state_dict(archive.loads(archive.dumps(run.state_dict())))
    return fresh


NOISY = {"precision": "bfloat16", "binarization": "bernoulli"}


@pytest.mark.parametrize("more", [{}, NOISY])
@pytest.mark.slow
def test_resuming_and_evaluating_after_every_epoch_changes_no_bit(kind, each_prior, more):
    config = each_prior | more | {"max_epochs": 2}
    whole = kind(config, 1)
    expected = history(whole)

    run = resumed(kind, config, kind(config, 1))
    for metrics in expected:
        assert run.step() == metrics
        final = run.evaluate()
        run = resumed(kind, config, run)
    assert run.step() is None
    assert final == whole.evaluate()
    assert_close(run.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_only_the_seed_decides(kind, small):
    first = history(kind(small, 1))
    torch.rand(3)
    state = torch.get_rng_state()
    assert history(kind(small, 2)) != first
    run = kind(small, 1)
    assert history(run) == first
    run.evaluate()
    assert torch.get_rng_state().equal(state)


def test_learns_and_reports_consistent_metrics(kind, small):
    more = {"prior": "mog", "beta": 2, "max_epochs": 20, "iwae_samples": 50, "both_nlls": True}
    run = kind(small | more, 0)
    steps, final = history(run), run.evaluate()
    assert final["test_nll"] < final["test_neg_elbo"] < 0.7 * 64 * math.log(2)
    for split in ("val", "test"):
        rate, distortion = final[f"{split}_rate"], final[f"{split}_distortion"]
        assert final[f"{split}_neg_elbo"] == pytest.approx(distortion + rate)
        assert final[f"{split}_loss"] == pytest.approx(distortion + 2 * rate)
    metrics = steps[-1] | final
    assert all(type(value) is float and math.isfinite(value) for value in metrics.values())
    assert not metrics.keys() & kind.Config.model_fields.keys()
    assert set(kind.Config.headline) <= metrics.keys()
    assert all("20w" in name for name in kind.Config.directions.keys() - metrics.keys())


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["standard", "mog", "vamp", "pseudo_inputs"])
@pytest.mark.parametrize("network", ["dense", "conv"])
def test_every_model_soon_beats_independent_pixels(project, kind, network, prior):
    pixels, labels = load_digits(n_class=3, return_X_y=True)
    np.savez("mine.npz", x=pixels, y=labels)
    config = {"dataset": "mine.npz", "network": network, "prior": prior, "components": 4}
    config |= {"hidden_dim": 32, "channels": 4, "latent_dim": 8, "lr": 3e-3, "warmup_epochs": 0}
    config |= {"batch_size": 40} if kind is Vae else {"tasks_per_step": 2}
    # A convolution overshoots only at full size, where so narrow a dense network is slow to learn.
    run = kind(config | {"max_epochs": 30, "image_size": 28 if network == "conv" else 8}, 0)
    to_beat = independent_pixels(run)
    assert any(metrics["val_neg_elbo"] < to_beat for metrics in iter(run.step, None))


def test_beta_rises_linearly_in_training_only(monkeypatch, small):
    betas = {"gradient_step": [], "mean_terms": []}
    for name, seen in betas.items():

        def spy(*args, real=getattr(epochs, name), seen=seen):  # noqa: B008
            seen.append(args[3])
            return real(*args)

        monkeypatch.setattr(epochs, name, spy)
    history(Vae(small | {"beta": 2, "warmup_epochs": 4, "max_epochs": 5, "batch_size": 1000}, 0))
    assert betas == {"gradient_step": [0.5, 1, 1.5, 2, 2], "mean_terms": [2] * 5}


@pytest.mark.parametrize(
    ("losses", "warmup", "best"),
    [([3, 2, 4, 1, 5, 1], 0, 4), ([1, 2, 3, 4, 5, 6], 4, 4), ([5, math.nan, 7, 4, 6, 6], 3, 4)],
)
def test_patience_counts_from_the_best_epoch_or_the_end_of_warm_up(small, losses, warmup, best):
    run = Vae(small | {"warmup_epochs": warmup, "patience": 2, "max_epochs": 99}, 0)
    run.run_epoch = lambda epoch: {
        "train_loss": torch.tensor(1),
        "val_loss": torch.tensor(losses[epoch - 1]),
    }
    assert len(history(run)) == len(losses)
    assert run.evaluate()["best_epoch"] == best


def test_only_weights_trained_at_the_full_beta_are_kept(small):
    config = small | {"beta": 0.01, "warmup_epochs": 4, "lr": 0.05}
    whole = Vae(config | {"max_epochs": 5}, 0)
    losses = iter([1, 2, 3, 5, 4])
    epoch = whole.run_epoch
    whole.run_epoch = lambda number: epoch(number) | {"val_loss": torch.tensor(next(losses))}
    for _ in range(3):
        whole.step()
        assert_close(whole.weights(), dict(whole.model.state_dict()), rtol=0, atol=0)
    released = whole.state_dict()
    released["progress"] |= {"best_epoch": 1, "best_loss": 1.0}
    resumed = Vae(config | {"max_epochs": 5}, 0)
    resumed.load_state_dict(released)
    assert (resumed.progress.best_epoch, resumed.progress.best_loss) == (3, math.inf)
    history(whole)
    assert whole.evaluate()["best_epoch"] == 5


def test_the_best_weights_are_the_ones_evaluated_and_kept(small):
    config = small | {"lr": 0.05, "max_epochs": 99, "patience": 2}
    run = Vae(config, 0)
    losses = [metrics["val_loss"] for metrics in history(run)]
    assert run.evaluate()["val_loss"] == min(losses) < losses[-1]

    model = Vae.from_weights(config, archive.loads(archive.dumps(run.weights())))
    images = run.feed.images.held_out["test"][:40]
    z = model.encode(images.float()).mean
    assert_close(z, run.best.posterior_of(images).mean)
    assert model.decode(z).shape == images.shape


def test_a_loss_that_is_not_finite_is_reported_and_ends_the_run(kind, small):
    config = small | {"lr": 1e30}
    run = kind(config, 0)
    (metrics,) = history(run)
    assert not math.isfinite(metrics["train_loss"])
    assert resumed(kind, config, run).step() is None
    assert run.evaluate() == {}


def test_a_sampled_prior_is_drawn_for_each_training_pass_but_not_for_evaluation(small):
    config = small | {"prior": "pseudo_inputs"}
    run = MamlVae(config | {"pseudo_std": 1}, 0)
    draws = torch.cat([batch.prior_noise for batch in run.training_batches(1)])
    assert len(draws.unique(dim=0)) == 10
    assert run.evaluate() == MamlVae(config, 0).evaluate()


@pytest.mark.parametrize("std", [0.1, 1])
def test_the_mixtures_means_start_as_wide_as_asked(small, std):
    config = small | {"prior": "mog", "components": 2000, "mog_init_std": std}
    assert Vae(config, 0).model.prior.mean.std().item() == pytest.approx(std, rel=0.05)


def test_bernoulli_pixels_are_inked_in_proportion():
    ink = torch.tensor([0, 51, 255], dtype=torch.uint8).expand(20_000, 3)
    shares = feed.observe(ink, "bernoulli", Stream(0)).float().mean(0)
    assert shares.tolist() == [0, pytest.approx(0.2, abs=0.01), 1]


@pytest.mark.slow
def test_a_fresh_process_without_a_compiler_gives_the_same_numbers(small):
    config = small | {"prior": "vamp", "hidden_dim": 300, "max_epochs": 1}
    code = (
        "import sys, torch; from trainables.vae.trainable import MamlVae;"
        f"torch.set_num_threads(1); run = MamlVae({config}, 0); print(run.step(), run.evaluate());"
        "assert 'torch._inductor' not in sys.modules"
    )
    bare = os.environ | {"PATH": "", "CXX": "absent", "CC": "absent"}
    output = subprocess.check_output([sys.executable, "-c", code], env=bare, text=True)
    run = MamlVae(config, 0)
    assert output == f"{run.step()} {run.evaluate()}\n"
