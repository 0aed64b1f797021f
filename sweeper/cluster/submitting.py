"""Send a sweep to a cluster."""

import json
import logging
import math
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from analysis.record import Sweep
from analysis.record.folder import Location
from search_spaces import durations
from sweeper import api, resources
from sweeper.cluster import kuberay, ray_jobs, slurm, submitted
from sweeper.cluster.job import Machines, Submission
from sweeper.options import SubmitOptions
from sweeper_common.errors import InputError
from sweeper_common.options import keywords

log = logging.getLogger(__name__)
_LEAST_CPUS, _GB_PER_CPU = 4, 4
_ONLY_FOR = {"slurm": ("jobs", "sbatch", "setup"), "kuberay": ("merge", "secret", "volume")}


@dataclass(frozen=True)
class Submitted:
    """What `submit` has done."""

    out: str
    job_id: str | None = None  # A dry run has none, nor has a manifest that is yet to be applied.
    text: str = ""  # The batch script, the manifest, or in a dry run on Ray the command and files.
    manifest: Path | None = None  # The file for `kubectl`.
    exit_status: int = 0  # That of `sweeper run`, if a job on Ray has ended already.


@keywords
def submit(spec: Location, out: Location, **options: Unpack[SubmitOptions]) -> Submitted:
    """Send a sweep to a cluster, where it goes on without you. Submitting again resumes.

    `spec` is a YAML file or a preset's name, and `out` a shared folder or a URI. Raises
    `InputError` if the spec is wrong, the folder has an active job, or the cluster refuses.
    """
    if bool(options["address"]) + options["slurm"] + options["kuberay"] != 1:
        raise InputError("choose one of --address, --slurm and --kuberay")
    for launcher_name, names in _ONLY_FOR.items():
        for name in names:
            if options.get(name) and not options.get(launcher_name):
                raise InputError(f"--{name} is only for --{launcher_name}")
    if not isinstance(spec, str | Path):
        raise InputError("a cluster needs the spec as a file: save it as YAML, and give its path")
    with api.planned(spec, options["overrides"], options["seeds"], options["resources"]) as plan:
        file = Path(spec).expanduser().absolute()
        submission = Submission(plan, file if file.is_file() else spec, Sweep(out), _flags(options))
        if options["address"]:
            return _to_ray(submission, options["address"], options)
        launcher = _to_slurm if options["slurm"] else _to_kuberay
        return launcher(submission, _machines(submission, options), options)


def _to_ray(submission: Submission, address: str, options: SubmitOptions) -> Submitted:
    folder, python = submission.folder, options["python"] or "python"
    if options["dry_run"]:
        with tempfile.TemporaryDirectory() as staging:
            lines = [ray_jobs.stage(Path(staging), submission, python, [])]
            project = Path(staging, "project")
            files = sorted(filter(Path.is_file, project.rglob("*")))
        lines += [f"# uploads {file.relative_to(project)}" for file in files]
        return Submitted(str(folder), text="\n".join(lines) + "\n")
    job = ray_jobs.RayJob(address, folder)
    if job.is_active():
        raise InputError(f"a job for {folder} is still going: `sweeper stop` it first")
    job_id = job.submit(submission, python)
    submitted.remember(folder, {"address": job.address})
    exit_status = job.wait_for_start()
    log.info("%s", job.log().rstrip())
    return Submitted(str(folder), job_id, exit_status=exit_status)


def _to_slurm(submission: Submission, machines: Machines, options: SubmitOptions) -> Submitted:
    folder, python = submission.folder, options["python"] or sys.executable
    if isinstance(time := options["time"], str) and time.isdigit():  # To sbatch, it is minutes.
        raise InputError(f"--time needs a unit, as in {time}m")
    seconds = durations.seconds(time) if isinstance(time, str) else time
    jobs, extra, setup = options["jobs"], options["sbatch"], options["setup"]
    request = slurm.Request(machines, jobs, seconds, extra, setup, python)
    text = slurm.script(submission, request)
    if options["dry_run"]:
        return Submitted(str(folder), text=text)
    earlier = submitted.find(folder, slurm_only=True)
    job_id, job = slurm.submit(submission, request, text, earlier)
    submitted.remember(folder, {"job_id": job.job_id, "log": job.log_file})
    return Submitted(str(folder), job_id, text)


def _to_kuberay(submission: Submission, machines: Machines, options: SubmitOptions) -> Submitted:
    image, secret, volume = options["image"], options["secret"], options["volume"]
    text = kuberay.manifest(submission, machines, image, secret, volume, options["merge"])
    file = None if options["dry_run"] else Path(f"{submission.name}.rayjob.yaml")
    if file:
        file.write_text(text, encoding="utf-8")
    return Submitted(str(submission.folder), text=text, manifest=file)


def _machines(submission: Submission, options: SubmitOptions) -> Machines:
    """Size the nodes from the runs. Refuse those that fit none now, and not after the queue."""
    requests, cpus = submission.plan.requests(), options["cpus_per_node"]
    gpus = slurm.gpus_in(options["sbatch"], options["nodes"]) or options["gpus_per_node"]
    if gpus is None:
        gpus = math.ceil(max(request.gpu for request in requests.values()))
    if gpus and not any(request.gpu for request in requests.values()):
        raise InputError("the nodes would have GPUs, but no run asks for one: add --gpus 1")
    if cpus is None:
        cards = resources.Node("", math.inf, gpus)
        at_once = {r: cards.slots(r) if r.gpu else 1 for r in requests.values()}
        cpus = max(_LEAST_CPUS, *(math.ceil(r.cpu * max(1, n)) for r, n in at_once.items()))
    node = resources.Node("", cpus, gpus)
    for name, request in resources.fit(requests, [node], wait=True).items():
        if not node.slots(request):
            raise InputError(
                f"a run of {name} needs {request}, but a node would have {cpus} CPU and {gpus} "
                "GPU. Ask for less with --cpus or --gpus, or for larger nodes with "
                "--cpus-per-node or --gpus-per-node"
            )
    memory = options["memory_per_node"] or _GB_PER_CPU * max(cpus, _LEAST_CPUS)
    return Machines(options["nodes"], cpus, gpus, memory)


def _flags(options: SubmitOptions) -> list[str]:
    """Return the flags that give these options to `sweeper run` on the cluster."""
    flags = [f"--set={name}={_as_yaml(v)}" for name, v in (options["overrides"] or {}).items()]
    if (seeds := options["seeds"]) is not None:
        flags.append(f"--seeds={_as_yaml(seeds)}")
    flags += [f"--{kind}s={amount}" for kind, amount in (options["resources"] or {}).items()]
    if options["retry_failed"]:
        flags.append("--retry-failed")
    if options["wait_for_nodes"]:
        flags.append("--wait-for-nodes")
    return flags


def _as_yaml(value: Any) -> str:
    """Write a value as JSON, whose quotes keep text as text, but with YAML's infinity and NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and numbers
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_yaml(k)}: {_as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return json.dumps(value, ensure_ascii=False, default=str)
