import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from trainables.vae import maml, products
from trainables.vae.config import MamlVaeConfig
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.schemes import Maml
from trainables.vae.streams import Stream

BETA, LR = 0.7, 0.05


def model_and_batches(config, dtype=torch.float64, sizes=(2, 4)):
    model = Autoencoder(MamlVaeConfig(**config), seed=0).to(dtype)
    model.product_dtype = dtype
    stream, shape = Stream(0), model.prior.noise_shape
    return model, [
        Batch(
            stream.uniform(3, size, 64) < 0.3,
            stream.normal(3, size, model.latent_dim).to(dtype),
            shape and stream.normal(*shape).to(dtype),
        )
        for size in sizes
    ]


def terms_and_gradient(method, model, batches):
    terms = method(model, *batches, BETA, LR)
    gradients = torch.autograd.grad(terms.loss(BETA).mean(), list(model.learnt().values()))
    return terms, torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("method", [maml.low_rank_terms, maml.per_task_terms])
def test_outer_gradient_against_finite_differences(each_prior, method):
    model, batches = model_and_batches(each_prior)
    _, gradient = terms_and_gradient(method, model, batches)
    parameters = list(model.learnt().values())
    start = parameters_to_vector(parameters).detach()

    @torch.no_grad()
    def loss_at(point):
        vector_to_parameters(point, parameters)
        return method(model, *batches, BETA, LR).loss(BETA).mean()

    for trial in range(3):
        shift = 1e-7 * Stream(trial).normal(len(start)).double()
        difference = (loss_at(start + shift) - loss_at(start - shift)) / 2
        assert_close(gradient @ shift, difference, rtol=1e-5, atol=1e-13)


def test_low_rank_form_is_exact(each_prior):
    model, batches = model_and_batches(each_prior)
    expected = terms_and_gradient(maml.per_task_terms, model, batches)
    actual = terms_and_gradient(maml.low_rank_terms, model, batches)
    assert_close(actual, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("method", [maml.low_rank_terms, maml.per_task_terms])
def test_special_products_change_nothing(monkeypatch, with_onednn, each_prior, method):
    model, batches = model_and_batches(each_prior, torch.float32)
    expected = terms_and_gradient(maml.per_task_terms, model, batches)
    monkeypatch.setattr(products, "LARGE", 0)
    assert_close(terms_and_gradient(method, model, batches), expected, rtol=1e-4, atol=1e-4)


def test_bfloat16_follows_the_float32_gradient(each_prior):
    model, batches = model_and_batches(each_prior, torch.float32)
    _, expected = terms_and_gradient(maml.per_task_terms, model, batches)
    model.product_dtype = torch.bfloat16
    _, actual = terms_and_gradient(maml.low_rank_terms, model, batches)
    assert 0 < (actual - expected).norm() < 0.05 * expected.norm()


def test_the_step_moves_every_learnt_parameter(each_prior):
    model, (support, _) = model_and_batches(each_prior)
    adapted = maml.adapted_parameters(model, maml.task(support, 0), BETA, LR)
    moved = {name for name, value in adapted.items() if not value.equal(model.get_parameter(name))}
    fixed = {"prior.centres"} if each_prior.get("pseudo_centres") == "fixed" else set()
    assert moved == set(model.state_dict()) - fixed


@torch.no_grad()
def test_the_likelihood_is_taken_under_the_weights_that_the_loss_sees(each_prior):
    scheme = Maml(MamlVaeConfig(**each_prior))
    model, (batch,) = model_and_batches(each_prior, sizes=[20])
    batch = batch._replace(prior_noise=None)
    expected = scheme.terms(model, batch, BETA).loss(1)
    actual = [
        adapted(Batch(images, batch.noise[index, 5:])).loss(1)
        for index, (adapted, images) in enumerate(scheme.scored(model, batch, BETA))
    ]
    assert_close(torch.stack(actual), expected)


@pytest.mark.parametrize("drawings", [20, 70])
def test_tasks_are_distinct_drawings_of_one_class(drawings):
    batches = Maml(MamlVaeConfig(tasks_per_step=4)).deal(7, drawings, Stream(0))
    tasks = torch.cat(batches)
    assert len(batches[0]) == 4
    assert tasks.shape == (7 * (drawings // 20), 20)
    assert len(tasks.unique()) == tasks.numel()
    assert (tasks // drawings == tasks[:, :1] // drawings).all()
