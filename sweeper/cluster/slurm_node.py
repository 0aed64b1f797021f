"""What a Slurm job runs on each of its nodes: drive the sweep, or join the job that does.

The job that holds the lock of the meeting folder is Ray's head and runs the driver. Ray deals out
the runs, and the record is the only state, so whichever job holds the lock next simply resumes.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from analysis.record import Sweep
from analysis.record.folder import MANIFEST
from sweeper.cluster import slurm_ray
from sweeper.cluster.headway import Headway
from sweeper.cluster.slurm import Meeting, SlurmJob, slurm
from sweeper.control import lock
from sweeper.control.standing import checkpointed
from sweeper.control.stopping import Stop
from sweeper.executors.tune import private_ray
from sweeper.worker import process_tree
from sweeper_common.errors import InputError

MAX_REQUEUES = 100
IDLE_SECONDS = 30.0
_POLL_SECONDS = 1.0
_WAKE_SECONDS = 20.0
_JOIN_SECONDS = 120.0
_STARTS = 3
_OUT_OF_TIME, _IDLE, _HEAD_LOST = "SIGUSR1", "idle", "head lost"  # Reasons to leave.
_HELPER = "--helper"  # In place of the sweep's arguments, on an allocation's other nodes.


class Node:
    """One node of a job. `arguments` are those of `sweeper` for the driver."""

    def __init__(self, meeting: Path, out: str, gpus: int, arguments: list[str]) -> None:
        env = os.environ
        self.stop, self._meeting, self._folder = Stop(), Meeting(meeting), Sweep(out)
        self._lease, self._arguments = Sweep(meeting), arguments
        self._gpus = gpus and int(env.get("SLURM_GPUS_ON_NODE", gpus))
        self._is_array, self._nodes = "SLURM_ARRAY_TASK_ID" in env, int(env["SLURM_JOB_NUM_NODES"])
        # The last job of an array has the array's own id, which would mean all of them.
        parts = ("ARRAY_JOB_ID", "ARRAY_TASK_ID") if self._is_array else ("JOB_ID",)
        self._id = "_".join(env[f"SLURM_{part}"] for part in parts)
        self._idle = self._used = self._backlog = self._since_heir = 0.0
        self._heir: str | None = None  # The resting job that Slurm starts when this one ends.
        self._looked, self._failed_starts = time.monotonic(), 0
        self._headway = Headway(self._folder, self._meeting.reached)

    def serve(self) -> int:
        """Work until the sweep ends or there is a reason to leave. Returns the exit status."""
        self._meeting.mark("resting", self._id).unlink(missing_ok=True)
        is_alone = not self._is_array and self._nodes == 1
        self._host = slurm_ray.LOOPBACK if is_alone else slurm_ray.own_address()
        is_helper = self._arguments == [_HELPER]
        began = joined = time.monotonic()
        while not self.stop.reason and not self._meeting.ended.exists():
            head = lock.read_driver(self._lease)
            if lock.is_alive(head) and "address" in head and slurm_ray.answers(head["address"]):
                self._follow(head["address"])
                # A head that left for want of runs has none to pass on to a job that was idle too.
                if (
                    self._idle > IDLE_SECONDS / 2
                    and self._meeting.mark("resting", head["job"]).exists()
                ):
                    self._rest()
                joined = time.monotonic()
                if is_helper and not self.stop.reason and not slurm_ray.answers(head["address"]):
                    return self._after_helping()
                # All runs stop when a head's time is up, so the youngest job should be the next.
                time.sleep(0 if self.stop.reason else min(5, (joined - began) / 3600))
            elif not is_helper and (status := self._lead()) is not None:
                return status
            elif time.monotonic() > joined + _JOIN_SECONDS and head.get("address"):
                raise InputError(f"the driver's job does not answer at {head['address']}")
            else:
                time.sleep(_POLL_SECONDS)
        return 3 if self.stop.reason else 0

    def leave(self) -> None:
        """Requeue the job if it should come back, and see that the sweep keeps a job."""
        reason = self.stop.reason
        if self._meeting.ended.exists():
            return
        if reason == _OUT_OF_TIME and not self._headway.was_made():
            self._say(
                "ends, since no run finished or saved any progress in its whole time. Submit "
                "again with a longer --time, or give the runs checkpoints"
            )
            if resting := self._meeting.marked("resting"):
                slurm("scancel", "--quiet", *resting)
        elif reason == _OUT_OF_TIME:
            self._requeue("is out of time, and requeues itself")
        elif reason == _HEAD_LOST:
            self._requeue("has lost its first node, and requeues itself")
        elif reason == _IDLE and not self._is_last():
            self._requeue("has nothing to run, and is held until there is", hold=True)
        elif reason == _IDLE:
            self._meeting.mark("resting", self._id).unlink(missing_ok=True)
            self._requeue("requeues itself, as no other job is left to call it back")
        elif self._meeting.marked("resting") and self._is_last():
            self._wake(1)

    def _lead(self) -> int | None:
        """Be the head and run the driver, and return its status. None if another job does."""
        with contextlib.ExitStack() as stack:
            try:
                held = stack.enter_context(lock.DriverLock(self._lease, self.stop))
            except InputError:
                return None
            if self._meeting.ended.exists() or self.stop.reason:
                return None
            self._say("drives the sweep")
            slurm_ray.new_token(token := self._meeting.token)
            stack.callback(lambda: None if held.lost else token.unlink())
            with slurm_ray.started(self._host, self._gpus, token) as node:
                while not (node.is_up() or self.stop.reason):
                    if node.process.poll() is not None:
                        self._note_failed_start(node)
                        return None
                    time.sleep(0.2)
                held.progress = lambda: {"address": node.address, "job": self._id}
                status = 3 if self.stop.reason else self._drive(node)
                # What was killed, or lost its Ray, may go better in another job.
                if status in (0, 1) or (
                    status > 0 and not self.stop.reason and slurm_ray.answers(node.address)
                ):
                    self._meeting.ended.touch()
            if self._meeting.ended.exists():
                self._dismiss_others()
            elif self._is_array and self.stop.reason == "SIGTERM":
                # No new driver may start the runs that other jobs are still saving.
                time.sleep(max(0.0, 5 - self.stop.overdue_by()))
        return status if status >= 0 else 3

    def _drive(self, node: slurm_ray.RayNode) -> int:
        if others := self._nodes - 1:
            # Without --export=ALL, a site's setting may keep the environment from the others.
            srun = f"srun --export=ALL --nodes={others} --ntasks={others} --no-kill --wait=0 "
            srun += f"--kill-on-bad-exit=0 --exclude={os.environ['SLURMD_NODENAME']}"
            if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
                srun += f" --cpus-per-task={cpus}"
            subprocess.Popen([*srun.split(), *sys.orig_argv[: -len(self._arguments)], _HELPER])
        env = private_ray.amd_variables() | os.environ
        env[private_ray.EXPECTED_NODES_VARIABLE] = str(self._nodes)
        if self._is_array:
            env[private_ray.PLANNED_NODES_VARIABLE] = str(max(2, 1 + len(self._others())))
        command = [sys.executable, "-P", "-m", "sweeper", *self._arguments, "--no-upload"]
        for tries_left in reversed(range(_STARTS)):
            driver = subprocess.Popen([*command, "--address", node.address], env=env)
            while driver.poll() is None and not self.stop.reason:
                self._look(node, is_head=True)
            driver.send_signal(signal.SIGUSR1)
            # A driver also refuses to start if a node is slow to answer, or leaves just then.
            may_pass = driver.wait() == 2 and self._folder.exists(MANIFEST)
            if not (may_pass and tries_left) or self.stop.reason:
                break
            self._say("starts the driver again")
        return driver.wait()

    def _follow(self, head: str) -> None:
        self._say(f"joins the sweep at {head}")
        self._idle, self._looked = 0.0, time.monotonic()
        with slurm_ray.started(self._host, self._gpus, self._meeting.token, head) as node:
            while not self.stop.reason and slurm_ray.answers(head):
                if node.process.poll() is not None:
                    return None if node.is_up() else self._note_failed_start(node)
                self._look(node, is_head=False)

    def _note_failed_start(self, node: slurm_ray.RayNode) -> None:
        """Ray gives a node 30 s, which its first imports from a shared file system may exceed."""
        self._failed_starts += 1
        if self._failed_starts == _STARTS:
            raise InputError(f"Ray did not start:\n{node.log_tail()}")
        self._say("could not start Ray, and tries again")

    def _after_helping(self) -> int:
        """If an allocation's first node is lost, --no-kill would leave the others idle."""
        head = lock.read_driver(self._lease)
        time.sleep(lock.LEASE_SECONDS)
        if head.get("state") == "running" and lock.read_driver(self._lease) == head:
            self.stop.request(_HEAD_LOST)
        return 0

    def _look(self, node: slurm_ray.RayNode, is_head: bool) -> None:
        """Wait a moment. Then give up the job if it idles, and call others back if runs wait."""
        time.sleep(_POLL_SECONDS)
        passed, self._looked = time.monotonic() - self._looked, time.monotonic()
        with contextlib.suppress(OSError, InputError):  # The store or Slurm may be away briefly.
            driver = lock.read_driver(self._folder)
            running = driver.get("running", {}) if lock.is_alive(driver) else {}
            waiting = driver.get("waiting", 0) if running else 0
            self._headway.steps |= running
            if not self._is_array:
                return
            used, self._used = self._used, node.last_used()
            # While the driver starts, or runs wait, this job's turn is probably about to come.
            passed_idle = passed if running and not waiting else passed / 10
            self._idle = self._idle + passed_idle if used == self._used else 0.0
            # A new head restarts every run, which only those with checkpoints can afford.
            if self._idle > IDLE_SECONDS and (
                not is_head or (running and running.keys() <= checkpointed(self._folder))
            ):
                self._rest()
            self._backlog = self._backlog + passed if waiting and is_head else 0.0
            if self._backlog > _WAKE_SECONDS:
                self._backlog = 0.0
                self._wake(waiting)
            self._since_heir += passed
            if is_head and self._since_heir > _WAKE_SECONDS and not self.stop.reason:
                self._since_heir = 0.0
                self._name_heir()

    def _name_heir(self) -> None:
        """A job that is killed outright calls nobody back, so Slurm must do that for it."""
        if resting := self._meeting.marked("resting"):
            states = self._others()
            held = [job for job in resting if states.get(job) == "PENDING"]
            if held and self._heir not in held:
                slurm("scontrol", "update", f"JobId={held[-1]}", f"Dependency=afterany:{self._id}")
                slurm("scontrol", "release", held[-1])
                self._heir = held[-1]

    def _rest(self) -> None:
        self.stop.request(_IDLE)
        if self.stop.reason == _IDLE:
            self._meeting.mark("resting", self._id).touch()

    def _wake(self, wanted: int) -> None:
        """Release resting jobs, until this many wait in Slurm's queue."""
        if resting := self._meeting.marked("resting"):
            pending = [job for job, state in self._others().items() if state == "PENDING"]
            held = [job for job in pending if job in resting]
            for job in held[: max(0, wanted - (len(pending) - len(held)))]:
                slurm("scontrol", "release", job)
                slurm("scontrol", "update", f"JobId={job}", "Dependency=")  # It may be an heir.
                self._heir = None
                self._meeting.mark("resting", job).unlink(missing_ok=True)
                self._say(f"calls job {job} back")

    def _requeue(self, why: str, hold: bool = False) -> None:
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MAX_REQUEUES:
            self._say(f"ends, as it has been requeued {MAX_REQUEUES} times")
        elif SlurmJob(self._id, "").states().get(self._id) == "RUNNING":  # It is not cancelled.
            self._say(why)
            slurm("scontrol", "requeuehold" if hold else "requeue", self._id)

    def _dismiss_others(self) -> None:
        """Cancel the jobs that are queued. Those that run get a moment to end by themselves."""
        for _ in range(10 if self._is_array else 0):
            if "RUNNING" not in self._others().values():
                break
            time.sleep(_POLL_SECONDS)
        if self._is_array and (others := self._others()):
            slurm("scancel", "--quiet", *others)

    def _is_last(self) -> bool:
        others, resting = self._others(), self._meeting.marked("resting")
        return all(state != "RUNNING" or job in resting for job, state in others.items())

    def _others(self) -> dict[str, str]:
        states = self._meeting.jobs().states()
        return {job: state for job, state in states.items() if job != self._id}

    def _say(self, what: str) -> None:
        now = time.strftime("%F %T")
        print(f"[{now}] Job {self._id} on {socket.gethostname()} {what}.", flush=True)


def main() -> None:
    """Take the meeting folder, the sweep's folder, the GPUs, and the arguments of `sweeper`."""
    meeting, out, gpus, *arguments = sys.argv[1:]
    process_tree.adopt_orphans()
    try:
        node = Node(Path(meeting), out, int(gpus), arguments)
        with node.stop:
            try:
                status = node.serve()
            finally:
                node.leave()
    except (InputError, OSError) as error:
        print(f"error: {error}", flush=True)
        status = 2
    sys.exit(status)


if __name__ == "__main__":
    main()
