"""How far bfloat16 moves the test NLL of a finished `vae` run on Omniglot, its weights held fixed.

python -m benchmarks.precision SWEEP_DIR RUN_ID [--every N] [--samples N]
"""

import argparse
import math

import torch

import sweeper
from trainables.datasets.images import omniglot, prepared
from trainables.vae.feed import observe
from trainables.vae.importance import log_likelihood
from trainables.vae.streams import Stream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    parser.add_argument("run_id")
    parser.add_argument("--every", type=int, default=7, help="score every Nth test image")
    parser.add_argument("--samples", type=int, default=5000)
    args = parser.parse_args()

    model = sweeper.load_model(args.sweep, args.run_id)
    ink = torch.tensor(prepared.read(omniglot.prepare())["test"].ink)[:: args.every]
    binary = observe(ink, "threshold", Stream(0))
    nll = []
    for dtype in (torch.float32, torch.bfloat16):
        model.product_dtype = dtype
        nll.append(-log_likelihood(model, binary, args.samples, Stream(0)))  # the same noise twice
        print(f"{dtype}: {nll[-1].mean():.4f} nats")
    shift = nll[1] - nll[0]
    error = shift.std() / math.sqrt(len(shift))
    print(f"shift: {shift.mean():+.4f} ± {error:.4f} (standard error over {len(shift)} images)")


if __name__ == "__main__":
    main()
