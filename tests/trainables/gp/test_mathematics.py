"""The objectives and predictions against GPyTorch, scikit-learn and n × n formulas."""

import gpytorch
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.gp import Sgpr
from trainables.gp import exact, greedy, sparse
from trainables.gp.prior import JITTERS, FactorisationError, Prior, cholesky

APPROXIMATIONS = ["vfe", "pp", "spgp"]
CLOSE = {"rtol": 1e-5, "atol": 1e-6}  # the references have no jitter


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(sparse, "_BLOCK_ENTRIES", 0)
    monkeypatch.setattr(sparse, "_MIN_BLOCK_ROWS", 33)


@pytest.fixture
def inducing(data):
    return (0.8 * data[0][:12] + 0.1).requires_grad_()


@pytest.fixture
def new(data):
    return data[0][:9].flip(1) * 1.5


def bound(prior, inducing, data):
    return sparse.condition(prior, inducing, *data, "vfe")[0].item()


def test_the_bound_and_predictions_match_gpytorch(prior, inducing, data, new):
    objective, posterior = sparse.condition(prior, inducing, *data, "vfe")
    reference = Sgpr(prior, inducing, *data)
    expected = reference.bound()
    assert_close(objective, expected, **CLOSE)
    gradient = torch.autograd.grad(expected, reference.covariance.inducing_points)
    assert_close(torch.autograd.grad(objective, inducing), gradient, rtol=1e-4, atol=1e-4)

    # Without its diagonal correction, GPyTorch leaves k − q out of a new input's variance too.
    with torch.no_grad(), gpytorch.settings.sgpr_diagonal_correction(False):
        predicted = reference.eval().likelihood(reference(new))
        gap = reference.scaled(new, diag=True) - reference.covariance(new, diag=True)
        expected = predicted.mean, predicted.variance + gap
        assert_close(posterior.predict(prior, new), expected, **CLOSE)


@torch.no_grad()
def test_spgp_predicts_as_gpytorch_does_with_its_diagonal_correction(prior, inducing, data, new):
    reference = Sgpr(prior, inducing, *data).eval()
    predicted = reference.likelihood(reference(new))
    _, posterior = sparse.condition(prior, inducing, *data, "spgp")
    assert_close(posterior.predict(prior, new), (predicted.mean, predicted.variance), **CLOSE)


@pytest.mark.parametrize("approximation", APPROXIMATIONS)
def test_each_approximation_matches_dense_formulas(prior, inducing, data, new, approximation):
    inputs, targets = data

    def k(a, b):
        return prior.signal * prior.kernel(a, b).to_dense()

    def q(a, b):
        return k(a, inducing) @ torch.linalg.solve(k(inducing, inducing), k(inducing, b))

    gap = prior.signal - q(inputs, inputs).diagonal()
    covariance = q(inputs, inputs) + torch.diag(prior.noise + gap * (approximation == "spgp"))
    expected = torch.distributions.MultivariateNormal(0 * targets, covariance).log_prob(targets)
    expected = expected - (approximation == "vfe") * gap.sum() / (2 * prior.noise)
    gain = torch.linalg.solve(covariance, q(inputs, new)).T
    variance = prior.signal + prior.noise - (gain @ q(inputs, new)).diagonal()

    objective, posterior = sparse.condition(prior, inducing, *data, approximation)
    learnt = [inducing, *prior.parameters()]
    assert_close(objective, expected, **CLOSE)
    assert_close(posterior.predict(prior, new), (gain @ targets, variance), **CLOSE)
    gradients = (torch.autograd.grad(value, learnt) for value in (objective, expected))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_exact_gp_matches_scikit_learn(prior, data, new):
    lengthscales = prior.kernel.lengthscale.detach().squeeze().numpy()
    nu = getattr(prior.kernel, "nu", None)
    shape = kernels.Matern(lengthscales, nu=nu) if nu else kernels.RBF(lengthscales)
    kernel = prior.signal.item() * shape + kernels.WhiteKernel(prior.noise.item())
    reference = GaussianProcessRegressor(kernel, alpha=0, optimizer=None)
    reference.fit(*(part.numpy() for part in data))
    expected, gradient = reference.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    mean, std = map(torch.tensor, reference.predict(new.numpy(), return_std=True))

    found = exact.log_marginal_likelihood(prior, *data)
    logs = [prior.log_signal, prior.kernel.raw_lengthscale, prior.log_noise]
    assert found.item() == pytest.approx(expected, rel=1e-7)
    ours = torch.cat([part.flatten() for part in torch.autograd.grad(found, logs)])
    assert ours.tolist() == pytest.approx(gradient, rel=1e-4)
    assert_close(exact.Posterior.of(prior, *data).predict(prior, new), (mean, std**2), **CLOSE)


def test_the_bound_rises_to_the_exact_value_and_never_exceeds_it(prior, data):
    limit = exact.log_marginal_likelihood(prior, *data).item()
    bounds = [bound(prior, data[0][:m], data) for m in (1, 5, 20, 50, 79, 80)]
    assert bounds == sorted(bounds)
    assert bounds[0] < limit - 100
    assert bounds[-1] <= limit + 1e-6
    assert bounds[-1] == pytest.approx(limit, abs=1e-4)
    assert all(bound(prior, scale * data[0].flip(1), data) < limit for scale in (0.01, 1, 10))


@pytest.mark.parametrize("approximation", APPROXIMATIONS)
def test_on_all_training_inputs_each_approximation_is_exact(prior, data, new, approximation):
    objective, posterior = sparse.condition(prior, data[0], *data, approximation)
    assert_close(objective, exact.log_marginal_likelihood(prior, *data), **CLOSE)
    expected = exact.Posterior.of(prior, *data).predict(prior, new)
    assert_close(posterior.predict(prior, new), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_greedy_gain_is_the_difference_of_two_bounds(prior, data):
    inputs, candidates = data[0], torch.arange(8, 80, 5)
    selection = greedy.Selection(prior, *data, inputs[:4])
    chosen = [0, 1, 2, 3, selection.add_best(torch.tensor([4, 5, 6]))]
    before = bound(prior, inputs[chosen], data)
    expected = [bound(prior, inputs[[*chosen, row]], data) - before for row in candidates.tolist()]
    assert selection.gains(candidates).tolist() == pytest.approx(expected, abs=1e-4)
    assert selection.add_best(candidates) == candidates[expected.index(max(expected))]


@torch.no_grad()
def test_greedy_additions_never_lower_the_bound_even_of_duplicate_rows(prior, data):
    inputs, targets = (torch.cat([part[:10], part[:10]]) for part in data)
    selection, chosen, bounds = greedy.Selection(prior, inputs, targets, inputs[:0]), [], []
    while free := [row for row in range(20) if row not in chosen]:
        chosen.append(selection.add_best(torch.tensor(free)))
        bounds.append(bound(prior, inputs[chosen], (inputs, targets)))
    assert torch.tensor(bounds, dtype=torch.float64).diff().min() > -1e-5
    assert sorted(row % 10 for row in chosen[:10]) == list(range(10))


@pytest.mark.parametrize("approximation", APPROXIMATIONS)
def test_nothing_is_larger_than_n_by_m(data, inducing, approximation):
    class Sizes(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            assert all(t.dtype == torch.float64 for t in tensors if t.is_floating_point()), op
            self.largest = max([self.largest, *(tensor.numel() for tensor in tensors)])
            return result

    prior = Prior("rbf", True, 3)
    with Sizes() as sizes:
        objective, posterior = sparse.condition(prior, inducing, *data, approximation)
        objective.backward()
        posterior.predict(prior, data[0])
    assert sizes.largest == 80 * 12


def test_jitter_grows_until_a_factor_exists_and_then_gives_up():
    def with_eigenvalue(value):
        return torch.tensor([[1, 1 - value], [1 - value, 1]], dtype=torch.float64)

    factor = cholesky(with_eigenvalue(-1e-7), JITTERS)
    assert (factor @ factor.T)[0, 0].item() == pytest.approx(1 + 1e-6, abs=1e-12)
    for hopeless in (-1e-3, float("nan")):
        with pytest.raises(FactorisationError):
            cholesky(with_eigenvalue(hopeless), JITTERS)
