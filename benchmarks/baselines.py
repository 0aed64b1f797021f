"""The same models in PyTorch as it is usually written: the yardstick for speed, and for tests.

Separate layers, default Adam, a loop over MAML's tasks, a broadcast mixture, and a likelihood that
encodes 100 copies of an image at a time. Data is on the device and nothing waits for the host.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.config import MamlVaeConfig, SharedConfig

FREE_PARAMETERS = ("mean", "log_variance", "images", "centres")  # of the priors


def log_normal(z: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    squares = (z - mean) ** 2 / log_variance.exp()
    return -0.5 * (math.log(2 * math.pi) + log_variance + squares).sum(-1)


class Gated(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.value(x) * torch.sigmoid(self.gate(x))


class PlainVae(nn.Module):
    """Starts from the given weights of one of Sweeper's models, so that both do the same work."""

    def __init__(self, config: SharedConfig, weights: dict[str, Tensor]) -> None:
        super().__init__()
        hidden, latent = config.hidden_dim, config.latent_dim
        pixels = len(weights["network.logits.bias"])
        self.prior = config.prior
        self.encoder = nn.Sequential(Gated(pixels, hidden), Gated(hidden, hidden))
        self.mean, self.log_variance = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        self.decoder = nn.Sequential(Gated(latent, hidden), Gated(hidden, hidden))
        self.logits = nn.Linear(hidden, pixels)
        layers: dict[str, list[nn.Module]] = {
            "network.encoder1": list(self.encoder[0].children()),
            "network.encoder2": list(self.encoder[1].children()),
            "network.posterior": [self.mean, self.log_variance],
            "network.decoder1": list(self.decoder[0].children()),
            "network.decoder2": list(self.decoder[1].children()),
            "network.logits": [self.logits],
        }
        if self.prior == "pseudo_inputs":
            linear = [
                nn.Linear(config.pseudo_dim, 100),
                nn.Linear(100, 100),
                nn.Linear(100, latent),
            ]
            self.pseudo = nn.Sequential(*(part for layer in linear for part in (layer, nn.ELU())))
            layers |= {f"prior.layer{number}": [layer] for number, layer in enumerate(linear, 1)}
        for name, parts in layers.items():
            for kind in ("weight", "bias"):
                values = weights[f"{name}.{kind}"].t().chunk(len(parts))
                for part, value in zip(parts, values, strict=True):
                    copy = value.clone(memory_format=torch.contiguous_format)
                    setattr(part, kind, nn.Parameter(copy))
        names = [name for name in FREE_PARAMETERS if f"prior.{name}" in weights]
        self.free = nn.ParameterDict({name: weights[f"prior.{name}"].clone() for name in names})

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(x)
        return self.mean(hidden), self.log_variance(hidden).clamp(-6, 2)

    def log_prior(self, z: Tensor) -> Tensor:
        if self.prior == "standard":
            return -0.5 * (math.log(2 * math.pi) + z**2).sum(-1)
        if self.prior == "mog":
            mean, log_variance = self.free["mean"], self.free["log_variance"]
        elif self.prior == "vamp":
            mean, log_variance = self.encode(F.hardtanh(self.free["images"], 0, 1))
        else:
            mean, log_variance = self.pseudo(self.free["centres"]), self.free["log_variance"]
        return log_normal(z.unsqueeze(1), mean, log_variance).logsumexp(1) - math.log(len(mean))

    def forward(self, x: Tensor, beta: float = 1, noise: Tensor | None = None) -> Tensor:
        """Each image's loss."""
        mean, log_variance = self.encode(x)
        z = mean + (0.5 * log_variance).exp() * (torch.randn_like(mean) if noise is None else noise)
        logits = self.logits(self.decoder(z))
        distortion = F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum(-1)
        return distortion + beta * (log_normal(z, mean, log_variance) - self.log_prior(z))


def vae_step(model: PlainVae, optimizer: torch.optim.Optimizer, images: Tensor) -> None:
    optimizer.zero_grad()
    model(images).mean().backward()
    optimizer.step()


def maml_step(
    model: PlainVae, optimizer: torch.optim.Optimizer, tasks: Tensor, config: MamlVaeConfig
) -> None:
    optimizer.zero_grad()
    parameters = dict(model.named_parameters())
    for images in tasks:
        support, query = images[: config.support_size], images[config.support_size :]
        inner = torch.autograd.grad(
            model(support).mean(), [*parameters.values()], create_graph=True
        )
        adapted = {
            name: parameter - config.inner_lr * gradient
            for (name, parameter), gradient in zip(parameters.items(), inner, strict=True)
        }
        (torch.func.functional_call(model, adapted, (query,)).mean() / len(tasks)).backward()
    optimizer.step()


@torch.no_grad()
def log_likelihood(model: PlainVae, image: Tensor, samples: int) -> Tensor:
    log_weights = torch.cat([-model(image.expand(100, -1)) for _ in range(samples // 100)])
    return log_weights.logsumexp(0) - math.log(len(log_weights))
