from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import distributions as D
from torch.testing import assert_close

from trainables.vae.layers import Weights
from trainables.vae.likelihoods import DiscretisedLogistic
from trainables.vae.streams import Stream
from trainables.vae.trainable import Vae

LEVELS = torch.arange(256).byte().unsqueeze(1)


def likelihood(scale, dtype):
    made = DiscretisedLogistic(SimpleNamespace(pixels=1, has_vectors=False)).to(dtype)
    made.log_scale.data.fill_(np.log(scale))
    return made


@pytest.mark.parametrize("scale", [0.05, 0.3, 10])
@pytest.mark.parametrize("output", [-4.0, 0.0, 0.7])
def test_the_logistic_and_its_gradient_against_torch_distributions(scale, output):
    ours, decoded = likelihood(scale, torch.float64), torch.tensor([[output]]).double()
    inputs = decoded.requires_grad_(), ours.log_scale
    s = ours.log_scale.exp()
    uniform = D.Uniform(*torch.tensor([0.0, 1.0]).double())
    transforms = [D.SigmoidTransform().inv, D.AffineTransform(0.5 + s * decoded[0], s)]
    edges = (torch.arange(255).double() + 0.5) / 255
    below = D.TransformedDistribution(uniform, transforms).cdf(edges)
    expected = torch.cat([below.new_zeros(1), below, below.new_ones(1)]).diff().log()
    actual = ours.log_prob(decoded.expand(256, 1), LEVELS, Weights(torch.float64))
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(value.sum(), inputs) for value in (actual, expected)))


@pytest.mark.parametrize("scale", [1e-4, 0.1, 1e4])
@pytest.mark.parametrize("output", [-300.0, 3.0])
def test_far_in_the_tails_float32_stays_finite_and_normalised(scale, output):
    decoded, ours = torch.full((256, 1), output), likelihood(scale, torch.float32)
    log_mass = ours.log_prob(decoded, LEVELS, Weights(torch.float32))
    assert log_mass.isfinite().all()
    assert log_mass.logsumexp(0).item() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"network": "conv", "channels": 8, "prior": "vamp"},
        {"network": "tests.trainables.vae.modules:Network", "network_options": {"colours": 3}},
    ],
)
def test_any_network_learns_colours(project, small, network):
    colours = torch.tensor([[230, 20, 20], [20, 20, 230]]).repeat(25, 1).view(50, 1, 1, 3)
    np.save("mine.npy", (colours + 5 * Stream(0).normal(50, 4, 4, 3)).clamp(0, 255).byte().numpy())
    config = small | network | {"dataset": "mine.npy", "image_size": 4, "batch_size": 10}
    config |= {"likelihood": "logistic", "colour": True, "max_epochs": 15, "lr": 0.02}
    run = Vae(config, 0)
    list(iter(run.step, None))
    model = Vae.from_weights(config, run.weights())
    images = model.splits["test"].images
    assert images.shape == (10, 4, 4, 3) and run.pictures()["samples"].shape == (24, 60, 3)
    assert (model.reconstruct(images) - images).abs().mean() < 0.2  # A mean image is 0.27 off.
    first = images.permute(0, 3, 1, 2)
    assert_close(model.reconstruct(first), model.reconstruct(images).permute(0, 3, 1, 2))
    assert model.nll(images, 200).mean() == pytest.approx(run.evaluate()["test_nll"], rel=0.03)
