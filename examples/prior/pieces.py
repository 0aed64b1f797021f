"""A prior and a network of one's own for `vae` and `maml_vae`. Neither imports Sweeper."""

import torch
from torch import Tensor, nn


class Logistic(nn.Module):
    """Heavier tails than a Gaussian's, with a learnt scale for each dimension."""

    def __init__(self, latent_dim: int, scale: float = 0.5) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.full((latent_dim,), scale).log())

    def log_prob(self, z: Tensor) -> Tensor:
        scaled = z / self.log_scale.exp()
        return (-scaled - 2 * nn.functional.softplus(-scaled) - self.log_scale).sum(-1)

    def sample(self, count: int) -> Tensor:
        uniform = torch.rand(count, len(self.log_scale), device=self.log_scale.device)
        return uniform.logit() * self.log_scale.exp()


class Perceptron(nn.Module):
    """One hidden layer each way."""

    def __init__(self, side: int, latent_dim: int, width: int = 64) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(side**2, width), nn.SiLU(), nn.Linear(width, 2 * latent_dim)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_dim, width), nn.SiLU(), nn.Linear(width, side**2)
        )

    def encode(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.encoder(images).chunk(2, -1)

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)
