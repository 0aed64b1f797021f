"""The fast paths against the models and the optimiser as they are usually written."""

import copy

import pytest
import torch
from torch.testing import assert_close

from benchmarks.baselines import PlainVae
from trainables.vae.adam import Adam
from trainables.vae.config import VaeConfig
from trainables.vae.cpu import products
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.streams import Stream
from trainables.vae.trainable import Vae


@pytest.mark.parametrize("prior", ["standard", "mog", "vamp", "pseudo_inputs"])
def test_full_size_loss_and_gradient(prior):
    config = VaeConfig(prior=prior)
    model = Autoencoder(config, seed=0)
    plain = PlainVae(config, model.state_dict())
    batch = Batch(Stream(0).uniform(100, 784) < 0.08, Stream(1).normal(100, 40))

    actual, expected = model(batch).loss(0.7), plain(batch.images.float(), 0.7, batch.noise)
    assert_close(actual, expected)
    (actual.mean() + expected.mean()).backward()
    gradients = PlainVae(config, {name: value.grad for name, value in model.named_parameters()})
    for ours, theirs in zip(gradients.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs.grad, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("density", [0, 0.1, 1])
@pytest.mark.parametrize("shape", [(1, 9), (2, 3, 300)])
def test_summing_inked_rows(density, shape):
    stream = Stream(0)
    ink = stream.uniform(*shape) < density
    matrix, bias = stream.normal(shape[-1], 4).requires_grad_(), stream.normal(4)
    actual, expected = products.ink_affine(ink, matrix, bias), ink.float() @ matrix + bias
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    gradient = stream.normal(*actual.shape)
    assert_close(*(torch.autograd.grad(value, matrix, gradient) for value in (actual, expected)))


def test_adam():
    ours, theirs = (Stream(0).normal(30, 7).requires_grad_() for _ in range(2))
    optimizer, reference = Adam([ours], lr=0.01), torch.optim.Adam([theirs], lr=0.01)
    for step in range(20):
        x = Stream(step).normal(7, 5)
        optimizer.minimize((x.T @ ours.T).sin().sum())  # its gradient is not contiguous
        reference.zero_grad()
        (x.T @ theirs.T).sin().sum().backward()
        reference.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize("prior", ["vamp", "pseudo_inputs"])
def test_normalized_adam_scales_the_gradient_of_each_of_the_plain_models_tensors(small, prior):
    run = Vae(small | {"prior": prior, "optimizer": "normalized_adam"}, 0)
    plain = PlainVae(run.config, copy.deepcopy(run.model.state_dict()))
    reference = torch.optim.Adam(plain.parameters(), lr=run.config.lr)
    for batch in run.training_batches(1):
        run.optimizer.minimize(run.model(batch).loss(1).mean())
        reference.zero_grad()
        plain(batch.images.float(), 1, batch.noise).mean().backward()
        for parameter in plain.parameters():
            parameter.grad /= parameter.grad.norm() + 1e-7
        reference.step()
    ours = PlainVae(run.config, run.model.state_dict())
    assert_close(ours.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
