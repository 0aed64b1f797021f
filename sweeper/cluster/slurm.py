"""Submit a sweep to Slurm, as one allocation or as an array of small jobs, and manage its jobs."""

import hashlib
import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from search_spaces.identity import exact
from sweeper.cluster.job import ClusterJob, Machines, Submission
from sweeper_common.errors import InputError

# A stop takes at most 30 s. Slurm may send its warning up to 60 s earlier than this.
WARNING_SECONDS = 90
MIN_SECONDS = 180
_GPU_OPTION = re.compile(r"(?:--gres[= ](?:.*,)?gpu|--gpus(?:-per-node|-per-task)?(?=[= ])|-G)(.*)")


class Meeting:
    """The folder through which a sweep's jobs find each other. Only their user can read it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.token = path / "token"
        self.ended = path / "ended"  # Once this is there, no job drives the sweep any more.
        self.reached = path / "reached.json"
        self.sweep = path / "sweep"  # A digest of what the jobs were submitted to run.

    def make(self) -> None:
        """Raises `InputError` if others could read the folder."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if (found := self.path.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
            raise InputError(f"{self.path} is to hold a token, but is not yours alone (mode 700)")

    def mark(self, kind: str, job_id: str) -> Path:
        """Return the file that says that a job is `submitted`, or `resting`."""
        return self.path / f"{kind}-{job_id}"

    def marked(self, kind: str) -> list[str]:
        """Return the ids of the jobs that have such a file."""
        return sorted(file.name.partition("-")[2] for file in self.path.glob(f"{kind}-*"))

    def jobs(self) -> "SlurmJob":
        """Return all that were submitted since the sweep last had none."""
        return SlurmJob(",".join(self.marked("submitted")), str(self.path.with_suffix(".log")))


def _stem(submission: Submission) -> Path:
    """Return how the jobs' files begin: beside the results, if those are on a disk."""
    if local := submission.folder.local:
        return local / "slurm"
    return Path.cwd() / f"{submission.name}-{_digest(submission.folder.location)[:6]}"


def _digest(value: object) -> str:
    return hashlib.sha256(exact(value).encode()).hexdigest()


def gpus_in(options: Sequence[str], nodes: int) -> int | None:
    """Return how many GPUs for each node these sbatch options ask for, if they ask for any."""
    for option in reversed(options):
        if found := _GPU_OPTION.match(option):
            count = re.search(r"(?:^|[:= ])(\d+)(?:,|$)", found[1].partition(",")[0])
            among = nodes if re.match("--gpus[= ]|-G", option) else 1
            return max(1, int(count[1]) // among) if count else 1
    return None


def _directives(machines: Machines, extra: Sequence[str]) -> list[str]:
    """Return the size of a job, less what the user's own options say in another way."""
    for option in extra:
        if not re.fullmatch(r"-[^\n\r]+", option):
            raise InputError(
                f"--sbatch takes one option, like --sbatch=--partition=gpu: {option!r}"
            )
    names = {re.split("[= ]", option)[0] for option in extra}
    size = [f"--nodes={machines.nodes}", "--ntasks-per-node=1"]
    if "--cpus-per-gpu" not in names:
        size.append(f"--cpus-per-task={machines.cpus}")
    if not names & {"--mem", "--mem-per-cpu", "--mem-per-gpu"}:
        size.append(f"--mem={machines.memory_gb}G")
    if machines.gpus and gpus_in(extra, machines.nodes) is None:
        gpus = f"gpu:{machines.gpus}"  # Slurm keeps only the last --gres.
        extra = [f"{option},{gpus}" if option.startswith("--gres=") else option for option in extra]
        size += [] if "--gres" in names else [f"--gres={gpus}"]
    return [*size, *extra]


@dataclass(frozen=True)
class Request:
    """What to ask Slurm for. With `jobs`, that many jobs of one node each."""

    machines: Machines
    jobs: int | None
    seconds: float
    extra: Sequence[str]  # The user's own sbatch options.
    setup: Sequence[str]  # Lines of shell, such as `module load cuda`.
    python: str


def script(submission: Submission, request: Request) -> str:
    """Return the batch script. Raises `InputError` for what Slurm could not read or run."""
    if request.seconds < MIN_SECONDS:
        raise InputError(f"--time must be at least {MIN_SECONDS // 60}m, to start, train and save")
    if request.jobs and request.machines.nodes > 1:
        raise InputError("each of --jobs has one node: leave out --nodes")
    stem, project = _stem(submission), submission.plan.project.folder
    if re.search(r'["\\\n\r]', log := f"{stem}.log"):
        raise InputError(f"Slurm cannot take a quote, backslash or line break in the path {log!r}")
    directives = [
        f"--job-name={submission.name}",
        *([f"--array=1-{request.jobs}"] if request.jobs else []),
        f"--time={math.ceil(request.seconds / 60)}",
        f"--signal=B:USR1@{WARNING_SECONDS}",
        "--requeue",
        "--no-kill",  # The job goes on if it loses a node.
        "--open-mode=append",
        '--output="{}"'.format(log.replace("%", "%%")),
        *_directives(request.machines, request.extra),
    ]
    node = [request.python, "-P", "-m", "sweeper.cluster.slurm_node", f"{stem}.jobs"]
    node += [str(submission.folder), str(request.machines.gpus), *submission.arguments(project)]
    lines = ["#!/bin/bash", *(f"#SBATCH {directive}" for directive in directives), ""]
    lines.append(f"cd {shlex.quote(str(project))} || exit 2")
    for line in map(shlex.quote, request.setup):
        lines.append(f"eval {line} || {{ echo error: --setup failed: {line}; exit 2; }}")
    return "\n".join([*lines, f"exec {shlex.join(node)}", ""])


def submit(
    submission: Submission, request: Request, text: str, earlier: ClusterJob | None
) -> tuple[str, "SlurmJob"]:
    """Prepare the data, and queue the script `text`. Returns its id, and all the sweep's jobs.

    An array joins the arrays that the sweep has already. Raises `InputError` if it cannot.
    """
    stem, plan = _stem(submission), submission.plan
    meeting = Meeting(Path(f"{stem}.jobs"))
    digest = _digest([plan.spec.model_dump(), submission.flags, bool(request.jobs)])
    if meeting.jobs().is_active() or (earlier and earlier.is_active()):
        is_same = meeting.sweep.exists() and meeting.sweep.read_text() == digest
        if not (request.jobs and is_same) or meeting.ended.exists():
            why = ", with another spec or other options" if request.jobs else ""
            raise InputError(
                f"a job for {submission.folder} is still going{why}: `sweeper stop` it first"
            )
    else:
        plan.prepare_data()  # Compute nodes often cannot download.
        meeting.make()
        for file in meeting.path.iterdir():
            file.unlink()
        meeting.sweep.write_text(digest)
    Path(f"{stem}.sh").write_text(text, encoding="utf-8")
    job_id = slurm("sbatch", "--parsable", f"{stem}.sh").partition(";")[0]
    meeting.mark("submitted", job_id).touch()
    return job_id, meeting.jobs()


@dataclass(frozen=True)
class SlurmJob(ClusterJob):
    """A sweep's batch jobs and arrays, with commas between their ids, and the log of them all."""

    job_id: str
    log_file: str

    def states(self) -> dict[str, str]:
        """Return Slurm's state for each job that has not ended, with arrays taken apart."""
        command = "squeue", "--noheader", "--array", "--format=%i %T", f"--jobs={self.job_id}"
        try:
            lines = slurm(*command).splitlines() if self.job_id else []
        except InputError as error:
            if "Invalid job id" not in str(error):  # Slurm forgets a job soon after its end.
                raise
            lines = []
        return dict(line.split() for line in lines)

    def state(self) -> str | None:
        states = self.states().values()
        return "running" if "RUNNING" in states else "queued" if states else "ended"

    def log(self) -> str:
        path = Path(self.log_file)
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def cancel(self) -> None:
        slurm("scancel", "--quiet", *self.job_id.split(","))


def slurm(*command: str) -> str:
    """Return what one of Slurm's commands prints. Raises `InputError` if it fails."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        raise InputError(f"there is no {command[0]} here: use a Slurm login node") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer within 60 s") from None
    if answer.returncode:
        hint = "; without GPUs use --gpus-per-node 0" if "gres" in answer.stderr.lower() else ""
        raise InputError(f"{command[0]} failed: {answer.stderr.strip()}{hint}")
    return answer.stdout.strip()
