"""What a run may ask of its surroundings: its device, and named random streams."""

import hashlib
import os

DEVICE_VARIABLE = "SWEEPER_DEVICE"
# A folder of files that `Config.prepare` made on another machine, under their own names.
PREPARED_VARIABLE = "SWEEPER_PREPARED_DIR"


def device() -> str:
    """Where to compute: "cuda" if the run was given a GPU (outside a sweep: if there is one)."""
    if os.environ.get(DEVICE_VARIABLE) == "cpu":
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def stream_seed(seed: int, *names: str | int) -> int:
    """The 63-bit seed of a named stream, such as `stream_seed(seed, "noise", epoch)`.

    A stream that is derived anew for each step has no state to save, and is the same however
    often the run was interrupted or evaluated.
    """
    digest = hashlib.sha256(repr((int(seed), *names)).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
