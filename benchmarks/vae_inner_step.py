"""The convolutional MAML-VAE on Quickdraw with several inner steps, for `docs/vae.md`.

python -m benchmarks.vae_inner_step [--values 0.05 0.002] [--epochs 5] [--seed 0]
"""

import argparse

import torch

from trainables.vae.trainable import MamlVae

MODEL = {"dataset": "quickdraw", "network": "conv", "prior": "pseudo_inputs", "warmup_epochs": 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=float, nargs="+", default=[0.05, 0.02, 0.01, 0.005, 0.002])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print("| inner_lr | val_loss |\n|---|--:|")
    for value in args.values:
        run = MamlVae(MODEL | {"inner_lr": value, "max_epochs": args.epochs}, args.seed)
        print(f"| {value} | {list(iter(run.step, None))[-1]['val_loss']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
