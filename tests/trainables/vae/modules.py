"""Custom networks and priors, some of them with the mistakes that people make."""

import math

import torch
from torch import distributions as D
from torch import nn

LAYERS = {
    "plain": nn.Identity,
    "batch_norm": nn.BatchNorm1d,
    "untracked": lambda width: nn.BatchNorm1d(width, track_running_stats=False),
    "dropout": lambda width: nn.Dropout(0.1),
}


class Network(nn.Module):
    def __init__(self, side, latent_dim, layer="plain", width=32, colours=1, transposed=False):
        super().__init__()
        pixels = colours * side**2
        first = nn.Linear(pixels, width, bias=layer != "batch_norm")
        if transposed:
            first.weight = nn.Parameter(first.weight.detach().T.contiguous().T)
        self.encoder = nn.Sequential(
            nn.Flatten(), first, LAYERS[layer](width), nn.SiLU(), nn.Linear(width, 2 * latent_dim)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_dim, width), nn.SiLU(), nn.Linear(width, pixels)
        )

    def encode(self, images):
        return self.encoder(images).chunk(2, -1)

    def decode(self, z):
        return self.decoder(z)


class Normal(nn.Module):
    def __init__(self, latent_dim, mistake="", scale=1.0, dtype="float32"):
        super().__init__()
        self.mistake = mistake
        start = torch.full((latent_dim,), math.log(scale), dtype=getattr(torch, dtype))
        self.log_scale = nn.Parameter(start)

    def log_prob(self, z):
        constant = {"constant": 0, "twice": 1}.get(self.mistake, 0.5) * math.log(2 * math.pi)
        jacobian = 0 if self.mistake == "scale" else self.log_scale
        terms = -0.5 * (z / self.log_scale.exp()) ** 2 - jacobian - constant
        return terms.mean(-1) if self.mistake == "mean" else terms.sum(-1)

    def sample(self, count):
        return torch.randn(count, len(self.log_scale)) * self.log_scale.exp()


class Family(nn.Module):
    """Correct densities that are hard to integrate."""

    def __init__(self, latent_dim, name):
        super().__init__()
        zeros, far = torch.zeros(latent_dim), 30 * torch.randn(5, latent_dim)
        self.density = {
            "cauchy": D.Independent(D.Cauchy(zeros, 1), 1),
            "narrow": D.Independent(D.Laplace(zeros + 3, 0.01), 1),
            "bounded": D.Independent(D.Uniform(zeros - 50, 50), 1),
            "correlated": D.MultivariateNormal(zeros, 0.05 * torch.eye(latent_dim) + 1),
            "modes": D.MixtureSameFamily(
                D.Categorical(torch.ones(5)), D.Independent(D.Normal(far, 1), 1)
            ),
        }[name]

    def log_prob(self, z):
        return self.density.log_prob(z)

    def sample(self, count):
        return self.density.sample((count,))


class Shifted(Normal):
    """Its random mean is neither a parameter nor a buffer."""

    def __init__(self, latent_dim):
        super().__init__(latent_dim)
        self.mean = torch.randn(latent_dim)

    def log_prob(self, z):
        return super().log_prob(z - self.mean)


class Vamp(nn.Module):
    """VampPrior, as a user would write it."""

    def __init__(self, latent_dim, image_shape, components=4):
        super().__init__()
        self.images = nn.Parameter(torch.rand(components, *image_shape))

    def mixture(self, encode):
        mean, log_variance = encode(self.images.clamp(0, 1))
        gaussians = D.Independent(D.Normal(mean, (log_variance / 2).exp()), 1)
        return D.MixtureSameFamily(D.Categorical(torch.ones(len(mean))), gaussians)

    def log_prob(self, z, encode):
        return self.mixture(encode).log_prob(z)

    def sample(self, count, encode):
        return self.mixture(encode).sample((count,))


class Likelihood(nn.Module):
    def __init__(self, dimensions, family="laplace"):
        super().__init__()
        self.family, self.log_scale = family, nn.Parameter(torch.zeros(dimensions))

    def distribution(self, decoded):
        if self.family == "error":
            return decoded.square()
        if self.family == "bernoulli":
            return D.Bernoulli(logits=decoded)
        return D.Laplace(decoded, self.log_scale.exp())
