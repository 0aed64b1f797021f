"""Check that torch can use a GPU, and make its arithmetic there repeatable.

Only `problem`, `counted_as` and the two that set it up import torch.
"""

import contextlib
import importlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from typing import Any

_OUT_OF_MEMORY = re.compile(
    r"out of memory|RESOURCE_EXHAUSTED|_ALLOC_FAILED|can't allocate memory", re.IGNORECASE
)
_APPLE = "Apple Silicon, which Ray counts as a GPU but which has no CUDA"
_CPU_BUILD = "is a CPU build"


def problem(launch: bool = True) -> str | None:
    """Return why torch cannot compute on the visible GPUs, or None if it can.

    With `launch` it tries a kernel on each model of card, which starts CUDA in this process.
    """
    import torch

    build = f"torch {torch.__version__}"
    if not torch.cuda.is_available():
        if (sys.platform, platform.machine()) == ("darwin", "arm64"):
            return f"the GPU is {_APPLE}"
        if not torch.backends.cuda.is_built():
            return f"{build} {_CPU_BUILD}"
        return f"{build} finds no card, or no driver new enough for CUDA {torch.version.cuda}"
    working, failure = set[str](), None
    for index in range(torch.cuda.device_count() if launch else 0):
        try:
            if (model := torch.cuda.get_device_name(index)) not in working:
                torch.ones(1, device=f"cuda:{index}").add(1).item()
                working.add(model)
        except RuntimeError as error:
            if too_old := _too_old(torch, index):
                return too_old
            if not (
                is_out_of_memory(error) or "busy" in str(error)
            ):  # That is another job's doing.
                failure = failure or f"CUDA fails: {str(error).splitlines()[0]}"
    return None if working else failure  # Runs will keep off a card that alone is broken.


def _too_old(torch: Any, index: int) -> str | None:
    built_for = [int(number) for number in re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))]
    with contextlib.suppress(RuntimeError):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < (oldest := min(built_for, default=0)):
            return (
                f"the {torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, "
                f"and this build of torch {torch.__version__} needs at least {oldest / 10:.1f}"
            )
    return None


def is_absent(problem: str) -> bool:
    """Tell whether a `problem` is that torch has no CUDA at all, rather than one that fails."""
    return problem.endswith((_CPU_BUILD, _APPLE))


@contextlib.contextmanager
def counted_as(cards: int) -> Iterator[None]:
    """Answer torch's question of how many cards there are, so that this process can still fork.

    torch would leave the driver's library open, and on a MIG slice it would start CUDA.
    """
    with contextlib.ExitStack() as undo:
        # A run will meet an import's error again. A torch without these is asked as ever.
        with contextlib.suppress(Exception):
            for name in ("_device_count_nvml", "_device_count_amdsmi") if cards else ():
                module = importlib.import_module("torch.cuda")
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, lambda: cards)
        yield


def set_up(exact: bool = True) -> None:
    """Choose convolutions and products of matrices that repeat.

    With `exact`, float32 means float32, and other kernels are deterministic if torch has such. That
    is for code that we know: it clashes with `fp32_precision`, and ends `torch.compile`'s tuning.
    """
    import torch

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    if exact:
        torch.backends.cudnn.allow_tf32 = False
    if exact and not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True, warn_only=True)
        _fill_new_tensors(False)  # It would add a kernel to every allocation.


@contextlib.contextmanager
def set_up_for_now(exact: bool) -> Iterator[None]:
    """Call `set_up`, and put torch's settings back after the block."""
    import torch

    cudnn: Any = torch.backends.cudnn
    layers = [getattr(cudnn, name) for name in ("conv", "rnn") if hasattr(cudnn, name)]
    precisions = [layer.fp32_precision for layer in layers]
    had_tf32 = "tf32" in precisions if layers else cudnn.allow_tf32
    was_deterministic, repeated = torch.are_deterministic_algorithms_enabled(), cudnn.deterministic
    set_up(exact)
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.allow_tf32 = repeated, had_tf32
        for layer, precision in zip(layers, precisions, strict=True):
            layer.fp32_precision = precision
        if not was_deterministic:
            torch.use_deterministic_algorithms(False)
            _fill_new_tensors(True)


def _fill_new_tensors(fill: bool) -> None:
    sys.modules["torch.utils.deterministic"].fill_uninitialized_memory = fill  # type: ignore[attr-defined]


def settings() -> str:
    """Return the settings in force, such as "TF32 off, deterministic". torch must be loaded."""
    torch = sys.modules["torch"]
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if hasattr(cudnn, "conv"):  # From torch 2.9 on, where `allow_tf32` may refuse to be read.
        has_tf32 = any(kind.fp32_precision == "tf32" for kind in (cudnn.conv, cudnn.rnn, matmul))
    else:
        has_tf32 = cudnn.allow_tf32 or matmul.allow_tf32
    # With `benchmark`, timings choose the kernel. With `warn_only`, attention and others may vary.
    is_lax = cudnn.benchmark or torch.is_deterministic_algorithms_warn_only_enabled()
    repeats = torch.are_deterministic_algorithms_enabled() and not is_lax
    return f"TF32 {'on' if has_tf32 else 'off'}, {'deterministic' if repeats else 'may vary'}"


def is_started() -> bool:
    """Tell whether torch has used CUDA in this process."""
    return bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())


def synchronize() -> None:
    """Wait for the kernels in flight. Raises `RuntimeError` if one of them has failed."""
    if is_started():
        sys.modules["torch"].cuda.synchronize()


def is_broken() -> bool:
    """Tell whether an error, such as a device-side assert, has ruined this process's context."""
    try:
        synchronize()
    except RuntimeError:
        return True
    return False


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether this is how Python, torch or JAX reports a lack of memory, on any device."""
    is_reported = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(is_reported)
