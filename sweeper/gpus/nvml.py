"""Ask NVIDIA's driver about the cards. This starts no CUDA context, and takes no memory on them."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pynvml

from sweeper_common.errors import InputError

GB = 2**30
VISIBLE, _ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"


class Reading(NamedTuple):
    """How a card stands. Memory is in bytes, and a `total` of 0 says that it cannot be read."""

    model: str = ""
    total: int = 0
    used: int = 0
    use: float | None = None  # The share of the last moment in which a kernel was running.
    processes: Mapping[int, int] = {}  # Their memory by id. In a container, the ids are the host's.
    is_exclusive: bool = False  # It admits one process at a time.
    fault: str | None = None


def read(name: str) -> Reading:
    """Return how the card or MIG slice stands that has this name in CUDA_VISIBLE_DEVICES."""
    if _start_error() or (name.isdigit() and not _has_one_order()):
        return Reading()
    try:
        card = _handle(name)
        memory = pynvml.nvmlDeviceGetMemoryInfo(card)
    except pynvml.NVMLError as error:
        faults = pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED
        is_fault = error.value in (*faults, pynvml.NVML_ERROR_UNKNOWN)
        return Reading(fault=f'the driver reports "{error}"' if is_fault else None)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, card)
    running = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, card) or ()
    mode = _ask(pynvml.nvmlDeviceGetComputeMode, card)
    return Reading(
        _ask(pynvml.nvmlDeviceGetName, card) or "",
        memory.total,
        memory.used,
        rates.gpu / 100 if rates else None,
        {process.pid: process.usedGpuMemory or 0 for process in running},
        mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "it is closed to computation" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else None,
    )


def visible() -> list[str]:
    """Return the names of the cards that this process may use, a partitioned one as its slices.

    Raises `InputError` if there are cards, but their driver is half installed.
    """
    given = os.environ.get(VISIBLE)
    if given == "":
        return []
    if error := _start_error():
        if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            raise InputError(
                "the NVIDIA driver differs from its library, as it does between an update and a "
                "reboot. To run on the CPU, use --gpus 0"
            )
        return []
    names = []
    for name in map(str.strip, given.split(",")) if given else _indices():
        if name not in _indices() and not name.startswith(("GPU-", "MIG-")):
            break  # CUDA reads no further either.
        names += _slices(name) or [name]
    return names


def use_its_order() -> None:
    """Have CUDA number the cards as the driver does, unless the user has chosen some by number."""
    if VISIBLE not in os.environ:
        os.environ.setdefault(_ORDER, "PCI_BUS_ID")


@functools.cache
def _start_error() -> Any:
    try:
        return pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return error


@functools.cache
def _has_one_order() -> bool:
    """CUDA puts the fastest card first by default, so with mixed models its 0 may be another."""
    models = {_ask(lambda n: pynvml.nvmlDeviceGetName(_handle(n)), name) for name in _indices()}
    return len(models - {None}) <= 1 or os.environ.get(_ORDER) == "PCI_BUS_ID"


def _indices() -> list[str]:
    return [str(index) for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0)]


def _handle(name: str) -> Any:
    if name.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    return pynvml.nvmlDeviceGetHandleByUUID(name)


def _slices(name: str) -> list[str]:
    card = None if name.startswith("MIG-") else _ask(_handle, name)
    if not card or not (_ask(pynvml.nvmlDeviceGetMigMode, card) or [0])[0]:
        return []
    places = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
    slices = (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places)
    return [uuid for each in slices if each and (uuid := _ask(pynvml.nvmlDeviceGetUUID, each))]


def _ask(question: Callable[..., Any], *arguments: Any) -> Any:
    """Return None for what a card or its driver is too old, or not allowed, to tell."""
    try:
        return question(*arguments)
    except pynvml.NVMLError:
        return None
