"""Time the sparse GP's bound and gradient against GPyTorch's SGPR, and print Markdown tables.

python -m benchmarks.gp [--device cuda] [--cpu-time]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import gpytorch
import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from trainables.gp import sparse
from trainables.gp.prior import Prior

COLUMNS, INDUCING = 12, 100  # as on the electrical grid data
ROWS = 10_000
SCALING_ROWS = (12_500, 25_000, 50_000, 100_000)
Step = Callable[[], Tensor]


class Sgpr(gpytorch.models.ExactGP):
    """GPyTorch's sparse GP, at the hyperparameters of `prior`."""

    def __init__(self, prior: Prior, inducing: Tensor, inputs: Tensor, targets: Tensor) -> None:
        super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        ours, kernels = prior.kernel, gpytorch.kernels
        smoothness = {"nu": ours.nu} if isinstance(ours, kernels.MaternKernel) else {}
        self.scaled = kernels.ScaleKernel(type(ours)(ard_num_dims=ours.ard_num_dims, **smoothness))
        self.covariance = kernels.InducingPointKernel(
            self.scaled, inducing.detach().clone(), self.likelihood
        )
        self.to(inputs)
        self.scaled.base_kernel.lengthscale = ours.lengthscale.detach()
        self.scaled.outputscale = prior.signal.detach()
        self.likelihood.noise = prior.noise.detach()

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.covariance(x))

    def bound(self) -> Tensor:
        per_row = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        return len(self.train_targets) * per_row(self(*self.train_inputs), self.train_targets)


def steps(rows: int, kernel: str, ard: bool, device: str) -> dict[str, Step]:
    """Each gives its objective, after differentiating it by all that is learnt."""
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(rows, COLUMNS + 1, generator=generator, dtype=torch.float64).to(device)
    inputs = data[:, 1:].contiguous()
    targets = inputs.sum(1).div(3).sin() + 0.1 * data[:, 0]
    prior = Prior(kernel, ard, COLUMNS).to(device)
    inducing = inputs[:INDUCING].clone().requires_grad_()
    reference = Sgpr(prior, inducing, inputs, targets)

    def differentiated(objective: Tensor, learnt: list[Tensor]) -> Tensor:
        torch.autograd.grad(objective, learnt)
        return objective.detach().cpu()

    def ours(approximation: str) -> Step:
        return lambda: differentiated(
            sparse.condition(prior, inducing, inputs, targets, approximation)[0],
            [*prior.parameters(), inducing],
        )

    return {
        "GPyTorch": lambda: differentiated(reference.bound(), list(reference.parameters())),
        **{approximation: ours(approximation) for approximation in ("vfe", "pp", "spgp")},
    }


def milliseconds(work: dict[str, Step], clock: Callable[[], float], rounds: int) -> list[float]:
    """Medians. Contenders take turns, each for three steps of which the first is not counted."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, step in work.items():
            step()
            for _ in range(2):
                start = clock()
                step()
                times[name].append(1000 * (clock() - start))
    return [statistics.median(taken) for taken in times.values()]


def peak_megabytes(step: Step, device: str) -> float:
    """The most that the step's tensors hold at once."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        step()
    events = [e for e in profiled.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(torch.tensor(changes).cumsum(0).max()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    options = parser.parse_args()
    device, clock = options.device, time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(1)

    print(f"| kernel, n = {ROWS:,} | GPyTorch's SGPR | `vfe` | speed-up | `pp` | `spgp` |")
    print("|---|--:|--:|--:|--:|--:|")
    for kernel, ard in (("rbf", False), ("rbf", True), ("matern52", True)):
        work = steps(ROWS, kernel, ard, device)
        torch.testing.assert_close(work["vfe"](), work["GPyTorch"](), rtol=1e-6, atol=0)
        theirs, vfe, pp, spgp = milliseconds(work, clock, rounds=7)
        print(
            f"| `{kernel}`{', ARD' * ard} | {theirs:.1f} ms | {vfe:.1f} ms | {theirs / vfe:.1f}× "
            f"| {pp:.1f} ms | {spgp:.1f} ms |"
        )

    print("\n| n (`vfe`, `rbf`, ARD) | time | per row | peak memory | per row |")
    print("|--:|--:|--:|--:|--:|")
    for rows in SCALING_ROWS:
        step = steps(rows, "rbf", True, device)["vfe"]
        (taken,) = milliseconds({"vfe": step}, clock, rounds=4)
        peak = peak_megabytes(step, device)
        print(
            f"| {rows:,} | {taken:.0f} ms | {1000 * taken / rows:.2f} µs "
            f"| {peak:.0f} MB | {1000 * peak / rows:.2f} kB |"
        )


if __name__ == "__main__":
    main()
