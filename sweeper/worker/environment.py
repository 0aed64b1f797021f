"""Set a run's thread count, device and variables."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from sweeper.gpus import nvml
from sweeper.project.imports import frameworks
from sweeper.project.watching import sitecustomize
from sweeper.resources import ResourceRequest
from sweeper.runs import Job
from trainables import context, cuda
from trainables.context import DEVICE_VARIABLE

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# With the second, torch's question does not start the driver, which would stay blind for good.
HIDDEN_CARDS = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
HIDDEN_CARDS["HIP_VISIBLE_DEVICES"] = ""  # On AMD's cards it wins over CUDA's.
# By default, JAX takes three quarters of every card that it sees, and TensorFlow all of it.
_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# Lightning, Accelerate, JAX and many scripts read these. Off rank 0 they log and save nothing.
_OF_A_TASK = re.compile(
    r"SLURM_(PROCID|LOCALID|NODEID|GTIDS|NPROCS|NTASKS.*|TASKS_PER_NODE|NNODES|JOB_NUM_NODES|STEP.*)"
    r"|(PMI|PMIX|OMPI_COMM_WORLD|MV2_COMM_WORLD|JSM_NAMESPACE)_.*"
)


def memory_on_demand() -> dict[str, str]:
    """Return the variables that keep a library from reserving a card, but for the user's own."""
    return {name: value for name, value in _ON_DEMAND.items() if name not in os.environ}


def insisting_on_gpu(job: Job, trainable: str, request: ResourceRequest) -> dict[str, str]:
    """Return the variable that makes JAX fail where it would go on with the CPU, if that applies.

    It does not to a JAX without CUDA, if the GPU is only a default or may be for another library.
    """
    if not request.gpu or "JAX_PLATFORMS" in os.environ:
        return {}
    used = frameworks(job.code.libraries[trainable])
    is_meant = (used == {"jax"} and not request.gpu_is_optional) or find_spec("jax_plugins")
    return {"JAX_PLATFORMS": "cuda,cpu"} if "jax" in used and is_meant and nvml.visible() else {}


def variables_for(request: ResourceRequest) -> dict[str, str]:
    """Return the variables that size the thread pools of libraries yet to load, and the device."""
    threads = dict.fromkeys(_THREAD_VARIABLES, str(request.threads))
    device = {DEVICE_VARIABLE: "cuda"} if request.gpu else {DEVICE_VARIABLE: "cpu"} | HIDDEN_CARDS
    return threads | device | memory_on_demand()


def require_device(job: Job, trainable: str) -> None:
    """Raise `RunFailed` if a run was given a GPU for torch, and torch cannot use it."""
    if trainable in job.torch_users:
        context.device()


def start_cuda(job: Job, trainable: str) -> None:
    """Start CUDA for a stack that will use it, so that its generators can be saved from now on."""
    if trainable in job.torch_users and context.device() == "cuda":
        sys.modules["torch"].cuda.init()


def free_bytes(request: ResourceRequest) -> float:
    """Return the free memory of the run's device, up to the share of it that the run was given."""
    if cuda.is_started():
        free, total = sys.modules["torch"].cuda.mem_get_info()
        return float(min(free, total * request.gpu))
    memory = psutil.virtual_memory()
    return float(min(memory.available, memory.total * request.cpu / (os.cpu_count() or 1)))


def why_not_here(request: ResourceRequest) -> str | None:
    """Return why CUDA's state in this process rules out a run with this request, if it does."""
    if cuda.is_broken():
        return "an error has left CUDA unusable in this process"
    if cuda.is_started() and not request.gpu:
        return "the cards cannot be hidden from this process, which has used CUDA"
    return None


@contextlib.contextmanager
def borrowed(variables: Mapping[str, str]) -> Iterator[None]:
    """Lend the caller's process to a run, and afterwards undo the commonest kinds of change."""
    before = dict(os.environ)
    with contextlib.ExitStack() as undo, np.errstate(**np.geterr()):
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update({k: v for k, v in before.items() if os.environ.get(k) != v})


@contextlib.contextmanager
def watched_by(watch: sitecustomize.Watch) -> Iterator[None]:
    """Import the project's modules from the run's workspace, and log the files that are opened."""
    sys.path[:] = [watch.mirrored(os.path.abspath(entry)) for entry in sys.path]
    sitecustomize.start(watch)
    try:
        yield
    finally:
        sitecustomize.start(None)


@contextlib.contextmanager
def limited_to(request: ResourceRequest) -> Iterator[None]:
    """Match the thread pools to the request: those loaded already, and those loaded later."""
    with borrowed(variables_for(request)), threadpool_limits(request.threads):
        set_torch_threads(request.threads)
        yield


def set_torch_threads(count: int) -> None:
    """Size torch's thread pool, if torch is loaded."""
    # Even if torch reports this count already, its own copy of MKL may have another.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def device_name() -> str:
    """Return the run's device. If torch has used it, add the card's model and torch's settings."""
    if os.environ.get(DEVICE_VARIABLE) != "cuda":
        return "cpu"
    if not cuda.is_started():
        return "cuda"
    return f"cuda ({sys.modules['torch'].cuda.get_device_name()}, {cuda.settings()})"


def release_gpu_memory() -> None:
    """Give back the blocks that torch would keep for this process after a run."""
    if cuda.is_started() and not cuda.is_broken():
        gc.collect()
        sys.modules["torch"].cuda.empty_cache()


def forget_task() -> None:
    """Remove the variables by which Slurm and MPI tell a process its rank, which no run has."""
    for name in list(filter(_OF_A_TASK.fullmatch, os.environ)):
        del os.environ[name]
    if "SLURM_JOB_ID" in os.environ:  # Under any other name, Lightning would manage the job.
        os.environ["SLURM_JOB_NAME"] = "interactive"
