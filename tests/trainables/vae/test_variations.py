"""The choices beyond the paper's, each against a plain version."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as D
from torch.testing import assert_close

from sweeper_common.errors import InputError
from tests.trainables.vae.test_maml import BETA, LR, STEP, methods, model_and_batches
from tests.trainables.vae.test_maml import terms_and_gradient as outcome
from trainables.stacking import CannotStack
from trainables.vae import maml
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.schemes import Maml
from trainables.vae.streams import Stream
from trainables.vae.trainable import MamlVae, Vae

OWN = "tests.trainables.vae.modules"
PREFIXES = {
    "encoder": ("network.encoder", "network.posterior", "network.module.encoder"),
    "decoder": ("network.decoder", "network.logits", "network.spread", "network.module.decoder"),
    "prior": ("prior.",),
}
PREFIXES["decoder"] += ("likelihood.",)


@pytest.mark.parametrize("adapt", ["encoder", "decoder", "prior", "decoder+prior"])
@pytest.mark.parametrize(
    "model",
    [
        {"prior": "vamp", "mixture_weights": "learnt"},
        {"prior": "pseudo_inputs", "pseudo_layers": 1, "likelihood": "gaussian"},
        {"prior": "mog", "network": "conv", "channels": 2, "mixture_weights": "learnt"},
    ],
)
def test_every_form_of_maml_adapts_only_the_chosen_parts(small, model, adapt):
    config = small | model | {"adapt": adapt}
    model, batches = model_and_batches(config)
    plain, *fast = (outcome(method, model, batches) for method in methods(config))
    for actual in fast:
        assert_close(actual, plain, rtol=1e-9, atol=1e-11)
    prefixes = sum((PREFIXES[part] for part in adapt.split("+")), ())
    by_hand = copy.deepcopy(model)
    sgd = torch.optim.SGD([p for n, p in by_hand.named_parameters() if n.startswith(prefixes)], LR)
    by_hand(maml.task(batches[0], 0)).loss(BETA).mean().backward()
    sgd.step()
    assert_close(by_hand(maml.task(batches[1], 0)).loss(1), plain[0].loss(1)[0])


@pytest.mark.parametrize("adapt", ["encoder", "decoder", "prior"])
def test_a_loaded_model_of_custom_modules_adapts_those_parts_too(small, adapt):
    config = small | {"network": f"{OWN}:Network", "prior": f"{OWN}:Normal", "adapt": adapt}
    model = Vae.from_weights(config, Vae(config, 0).weights())
    before, after = model.state_dict(), model.adapt(model.splits["val"].images[:5]).state_dict()
    moved = {name for name in before if not before[name].equal(after[name])}
    assert moved == {name for name in before if name.startswith(PREFIXES[adapt])}


def test_a_choice_of_parts_has_one_name_and_must_adapt_something():
    assert MamlVaeConfig(adapt="prior + encoder").adapt == "encoder+prior"
    assert MamlVaeConfig(adapt="prior+decoder+encoder").adapt == "all"
    with pytest.raises(ValueError, match="did you mean 'encoder'"):
        MamlVaeConfig(adapt="encodr")
    with pytest.raises(ValueError, match="nothing to adapt"):
        MamlVaeConfig(adapt="prior")
    fixed = {"prior": f"{OWN}:Family", "prior_options": {"name": "cauchy"}, "adapt": "prior"}
    with pytest.raises(InputError, match="no learnt parameter"):
        MamlVaeConfig.prepare([fixed | {"dataset": "digits"}])


def test_an_n_way_task_has_n_classes_with_their_support_images_first():
    sizes, settings = [5, 17, 11, 10, 5], {"support_size": 2, "query_size": 3, "train_ways": 3}
    deal = Maml(MamlVaeConfig(**settings)).training_sampler(sizes, "cpu")
    class_of = torch.arange(5).repeat_interleave(torch.tensor(sizes))
    dealt = [deal(Stream(epoch)) for epoch in range(30)]
    for tasks in dealt:
        assert tasks.shape == (2, 15) and len(tasks.unique()) == 30
        for task in class_of[tasks]:
            classes = task[:6:2]
            assert len(classes.unique()) == 3
            assert task.equal(torch.cat([classes.repeat_interleave(n) for n in (2, 3)]))
    assert len(torch.cat(dealt).unique()) == sum(sizes)


def test_n_way_training_adapts_to_all_support_images_and_validation_stays_one_way(small):
    run = MamlVae(small | {"train_ways": 2, "prior": "mog"}, 0)
    batch = next(run.training_batches(1))
    support, query = (Batch(batch.images[:, s], batch.noise[:, s]) for s in np.s_[:10, 10:])
    expected = maml.per_task_terms(run.model, [support], query, STEP)
    assert expected.rate.shape == (10, 30)
    assert_close(run.scheme.terms(run.model, batch, BETA), expected, rtol=1e-4, atol=1e-4)
    assert run.evaluate() == MamlVae(small | {"prior": "mog"}, 0).evaluate()
    for ways, complaint in ((11, "10 training classes"), (6, "5 training tasks")):
        with pytest.raises(ValueError, match=complaint):
            MamlVaeConfig(dataset="digits", train_ways=ways)


def test_learnt_weights_set_the_mixtures_density_and_its_samples(small):
    model = Autoencoder(VaeConfig(**small, prior="mog", mixture_weights="learnt"), 0)
    prior, shares = model.prior.requires_grad_(False), torch.tensor([0.1, 0.6, 0.05, 0.25])
    prior.logits.copy_(shares.log() + 3)
    plain = D.MixtureSameFamily(D.Categorical(shares), D.Independent(D.Normal(prior.mean, 1), 1))
    z = Stream(0).normal(9, 3)
    assert_close(model.prior_log_density(z), plain.log_prob(z))
    drawn = prior.sample(model.network, model.weights(), torch.zeros(5000, 3), Stream(1))
    counts = (drawn.unsqueeze(1) == prior.mean).all(-1).float().mean(0)
    assert_close(counts, shares, atol=0.02, rtol=0)


def test_the_pseudo_input_network_has_the_depth_and_width_asked_for(small):
    config = VaeConfig(**small, prior="pseudo_inputs", pseudo_layers=4, pseudo_width=7)
    weights = [p for n, p in Autoencoder(config, 0).prior.named_parameters() if "weight" in n]
    assert [tuple(p.shape) for p in weights] == [(5, 7), (7, 7), (7, 7), (7, 3)]


def test_a_vamp_prior_of_ones_own_is_the_built_in_one(kind, small):
    own, built_in = (kind(small | {"prior": prior}, 0) for prior in (f"{OWN}:Vamp", "vamp"))
    own.model.prior.module.images.data.copy_(built_in.model.prior.images.view(4, 1, 8, 8))
    assert own.step() == pytest.approx(built_in.step(), rel=1e-3)
    assert "samples" in own.pictures()
    with pytest.raises(CannotStack, match="calls the encoder"):
        kind.stack([own, kind(own.config.model_dump(), 1)])


def test_a_conv_network_takes_sides_that_are_no_multiple_of_four(project, small):
    np.savez("odd.npz", x=np.random.default_rng(0).random((60, 9, 6)), y=np.arange(60) % 2)
    config = small | {"dataset": "odd.npz", "image_size": 9, "network": "conv", "channels": 2}
    run = MamlVae(config | {"support_size": 2, "query_size": 2, "tasks_per_step": 2}, 0)
    support, query = run.scheme._supports_and_query(next(run.training_batches(1)))
    assert query.images.shape[-1] == 54
    forms = maml.per_task_terms, maml.stacked_terms
    assert_close(*(outcome(f, run.model, [*support, query]) for f in forms), rtol=1e-3, atol=1e-4)
    assert run.pictures()["samples"].shape == (4 * 11, 10 * 8)


@pytest.fixture
def vectors(project, small):
    """Four correlated values in very different units."""
    mixing = np.array([[1, 1, -1, 1], [0.3, 0, 0, 0], [0, 0.3, 0, 0], [0, 0, 0.3, 0.3]])
    covariance = mixing.T @ mixing + 0.05 * np.eye(4)
    units = np.array([1e3, 1, 1e-2, 30])
    truth = stats.multivariate_normal(5 * units, covariance * np.outer(units, units), True)
    np.save("x.npy", truth.rvs(1000, random_state=0))
    return small | {"dataset": "x.npy", "likelihood": "gaussian"}, covariance, units


@pytest.mark.slow
def test_a_gaussian_vae_comes_close_to_the_true_density_of_vectors_in_their_own_units(vectors):
    config, covariance, units = vectors
    config |= {"prior": "vamp", "max_epochs": 100, "lr": 0.02, "iwae_samples": 200}
    list(iter((run := Vae(config, 0)).step, None))
    model, final = Vae.from_weights(config, run.weights()), run.evaluate()
    x = model.splits["test"].images
    standard = stats.multivariate_normal([5] * 4, covariance)
    truth = np.log(units).sum() - standard.logpdf(x.numpy() / units).mean()
    assert truth - 0.1 < final["test_nll"] < truth + 0.3
    assert model.nll(x).mean() == pytest.approx(final["test_nll"], abs=0.05)
    assert model.sample(500).mean(0).numpy() == pytest.approx(5 * units, rel=0.1)
    assert "test_bits_per_dim" not in final and list(run.pictures()) == ["latent_space"]


def test_what_does_not_suit_vectors_is_refused(vectors):
    config = vectors[0]
    with pytest.raises(ValueError, match="conv needs images"):
        VaeConfig(**config, network="conv")
    np.save("five.npy", np.ones((20, 5)))
    with pytest.raises(ValueError, match="Vectors need `likelihood: gaussian`"):
        VaeConfig(dataset="five.npy")
    np.save("gaps.npy", np.full((20, 5), np.nan))
    with pytest.raises(ValueError, match="finite numbers only"):
        VaeConfig(**config | {"dataset": "gaps.npy"})
    own = {"likelihood": f"{OWN}:Likelihood"}
    for family, complaint in (("bernoulli", "outside the likelihood's"), ("error", "Distribution")):
        with pytest.raises(InputError, match=complaint):
            VaeConfig.prepare([config | own | {"likelihood_options": {"family": family}}])


def test_a_bernoulli_likelihood_of_ones_own_is_the_built_in_one(project, kind, small):
    ink = np.zeros((100, 8, 8), np.uint8)
    ink[:, 1:-1, 1:-1] = np.random.default_rng(0).random((100, 6, 6)) < 0.4
    np.savez("ink.npz", x=255 * ink, y=np.arange(100) % 2)
    config = small | {"dataset": "ink.npz", "image_size": 8}
    config |= (
        {"batch_size": 20}
        if kind is Vae
        else {"query_size": 5, "tasks_per_step": 2, "inner_lr": 0.05}
    )
    own = {"likelihood": f"{OWN}:Likelihood", "likelihood_options": {"family": "bernoulli"}}
    kind.Config.prepare([config | own])
    ours, theirs = kind(config, 0), kind(config | own, 0)
    assert theirs.step() == pytest.approx(ours.step(), rel=1e-4)
    assert theirs.evaluate()["test_nll"] == pytest.approx(ours.evaluate()["test_nll"], rel=1e-4)
    z = Stream(0).normal(5, 3)
    assert_close(theirs.best.generate(z), ours.best.generate(z), atol=1e-3, rtol=0)
