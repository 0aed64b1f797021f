import pytest
import torch
from torch import distributions as D
from torch.testing import assert_close

from trainables.vae.densities import (
    Gaussian,
    Mixture,
    bernoulli_log_likelihood,
    standard_log_density,
)
from trainables.vae.streams import Stream


def normal(name, *shape):
    return Stream(0, name).normal(*shape).double()


def reference(gaussian):
    return D.Independent(D.Normal(gaussian.mean, (gaussian.log_variance / 2).exp()), 1)


def test_standard_normal():
    z = normal("z", 7, 5)
    assert_close(standard_log_density(z), D.Normal(0.0, 1.0).log_prob(z).sum(-1))


def test_a_sample_comes_with_its_density():
    gaussian, noise = Gaussian(normal("mean", 7, 5), normal("var", 7, 5)), normal("noise", 7, 5)
    z, log_density = gaussian.sample(noise)
    assert_close(z, reference(gaussian).mean + reference(gaussian).stddev * noise)
    assert_close(log_density, reference(gaussian).log_prob(z))


@pytest.mark.parametrize("spread", [1, 30])
@pytest.mark.parametrize("tasks", [(), (3,)])
def test_mixture_and_its_gradients(spread, tasks):
    mean, log_variance = spread * normal("mean", *tasks, 6, 5), normal("var", *tasks, 6, 5)
    z = normal("z", *tasks, 7, 5)
    inputs = [tensor.requires_grad_() for tensor in (mean, log_variance, z)]
    components = reference(Gaussian(mean.unsqueeze(-3), log_variance.unsqueeze(-3)))
    equal = D.Categorical(logits=torch.zeros(*tasks, 1, 6, dtype=torch.float64))
    expected = D.MixtureSameFamily(equal, components).log_prob(z)
    actual = Mixture(Gaussian(mean, log_variance)).log_density(z)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(value.sum(), inputs) for value in (actual, expected)))


@pytest.mark.parametrize("pixels", [64, 784, 127])
@pytest.mark.parametrize("scale", [0, 3, 300])
@pytest.mark.parametrize("images", [1, 4])
def test_bernoulli_neither_overflows_nor_underflows(pixels, scale, images):
    logits, ink = scale * normal("logits", 2, 4, pixels), normal("ink", 2, images, pixels) > 1
    expected = D.Bernoulli(logits=logits).log_prob(ink.double()).sum(-1)
    assert_close(bernoulli_log_likelihood(logits, ink), expected)
    assert_close(bernoulli_log_likelihood(logits.float(), ink), expected.float(), rtol=1e-5, atol=0)


def test_bernoulli_has_correct_first_and_second_derivatives():
    logits, ink = normal("logits", 2, 6).requires_grad_(), normal("ink", 2, 6) > 0
    assert torch.autograd.gradcheck(bernoulli_log_likelihood, (logits, ink))
    assert torch.autograd.gradgradcheck(bernoulli_log_likelihood, (logits, ink))
