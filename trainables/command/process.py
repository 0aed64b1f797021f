"""A command's process: its environment, its output, how it ended, and the line that says why."""

import contextlib
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from sweeper_common.files import write_all
from trainables import context
from trainables.command.arguments import WANDB_FILE
from trainables.command.printed import clean
from trainables.metrics import RunFailed

_TAIL_BYTES, _TAIL_LINES = 32_000, 30
_LINGER_SECONDS = 1.0  # How long a process that the command left behind may keep its output open.
_GRACE_SECONDS = 20.0
# What a shell says of a program in a pipe, whose status is that of the last program only.
_KILLED = re.compile(rb"(?m)^(\S+: line \d+: +\d+ )?(Killed|Segmentation fault)\b.*\n?\Z")
OnOutput = Callable[[str, bytes], None]
_ERROR = re.compile(
    r"[\w.]*(Error|Exception|Interrupt)(: .*)?"  # The end of a Python traceback.
    r"|[\w.]+\.[A-Z]\w+: .+"  # The same, for a class that is named otherwise.
    r"|(\S+: )?(?i:error|fatal)\b.*"  # argparse, Click, R and Julia.
)
_RANK = re.compile(r"\[rank\d+\]: ?")
_BOX_TOP, _BOX_BOTTOM = tuple("╭┌┏╔"), tuple("╰└┗╚")
_BOX_DRAWING = re.compile("[\u2500-\u257f]")
# From here on, a launcher reports on its workers, or Python on its own shutdown.
_AFTERMATH = re.compile(
    r"torch[./]distributed[./]elastic[./]multiprocessing|^Exception ignored|^Error in atexit"
)
_ADVICE = re.compile(r"Set the environment variable HYDRA_FULL_ERROR|wandb:(?! ERROR)")
_LAST_LINES = 30  # An error further from the end is one that the program survived.


class CommandKilled(RunFailed):
    """A command has ended by a signal, so it is tried again."""


def search_path() -> str:
    """Return PATH and then Sweeper's own environment, so that `python` is always found."""
    return os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])


def environment(run_dir: Path) -> dict[str, str]:
    """Return the variables that point common libraries at a run's own folder and port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    variables = {"PYTHONUNBUFFERED": "1", **os.environ, "PATH": search_path()}
    if "PYTHONPATH" in variables:  # Workers get Sweeper's packages so. They could hide the user's.
        entries = variables["PYTHONPATH"].split(os.pathsep)
        ours = os.path.realpath(Path(__file__).parents[2])
        variables["PYTHONPATH"] = os.pathsep.join(e for e in entries if os.path.realpath(e) != ours)
    variables |= {"MASTER_PORT": port, "PET_MASTER_PORT": port}  # The second is torchrun's.
    variables["PL_TRAINER_DEFAULT_ROOT_DIR"] = str(run_dir)
    variables["WANDB_DIR"] = str(run_dir)
    variables["WANDB_SWEEP_PARAM_PATH"] = str(run_dir / WANDB_FILE)
    variables["WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL"] = "1"
    if variables.get("WANDB_MODE") != "online":
        # W&B's system monitor is the part of it that knows cloud metadata addresses.
        variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        variables["WANDB_X_DISABLE_STATS"] = "true"
    # Otherwise git would renew the project's index, and uv install the project from its copy.
    variables["GIT_OPTIONAL_LOCKS"] = "0"
    if (project := variables.get("SWEEPER_PROJECT_DIR")) and os.path.exists("pyproject.toml"):
        variables.setdefault("UV_PROJECT", project)
    return variables


def _still_watched(word: str) -> str:
    """Keep the first entry of PYTHONPATH, by which Sweeper watches, in `env PYTHONPATH=…`."""
    if not (word.startswith("PYTHONPATH=") and "SWEEPER_WATCH" in os.environ):
        return word
    return os.pathsep.join([word, os.environ["PYTHONPATH"].partition(os.pathsep)[0]])


class Process:
    """A started command. Its output goes on to ours, and to `on_output(stream, data)`.

    Raises `OSError` if the program cannot be started.
    """

    def __init__(self, arguments: Sequence[str], run_dir: Path, on_output: OnOutput) -> None:
        self._on_output, self._tail = on_output, b""
        self._ended_at: float | None = None
        self._files_due = 0.0
        self._process = subprocess.Popen(
            list(map(_still_watched, arguments)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment(run_dir),
        )
        self._pipes = selectors.DefaultSelector()
        assert self._process.stdout and self._process.stderr
        self._pipes.register(self._process.stdout, selectors.EVENT_READ, ("stdout", 1))
        self._pipes.register(self._process.stderr, selectors.EVENT_READ, ("stderr", 2))

    def follow(self, seconds: float) -> bool:
        """Pass output on for so long, and tell whether the command is still running."""
        is_running = self._follow(seconds)
        if is_running and (started := time.monotonic()) > self._files_due:
            with contextlib.suppress(OSError):  # The command may be moving its files just now.
                self._fetch_files()
            self._files_due = started + 30 * (time.monotonic() - started)
        return is_running

    def _fetch_files(self) -> None:
        for fetch in context.BEFORE_READING_RUN_DIR:
            fetch()

    def _follow(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._pipes.get_map():
            now = time.monotonic()
            if self._process.poll() is not None:
                self._ended_at = self._ended_at or now
                if not self._pass_on(0.05) and now - self._ended_at > _LINGER_SECONDS:
                    return False
                if now - self._ended_at > 5 * _LINGER_SECONDS:
                    return False
            elif now < deadline:
                self._pass_on(min(0.2, deadline - now))
            else:
                return True
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        return self._process.returncode is None

    def close(self, was_signalled: bool) -> None:
        """Send SIGTERM to what is left of the command, unless it has had it, and wait for it.

        Its output stays open meanwhile, or it would die while writing a last checkpoint.
        """
        is_running = self._process.poll() is None
        if is_running and not was_signalled:
            with contextlib.suppress(psutil.Error):
                command = psutil.Process(self._process.pid)
                for member in [command, *command.children(recursive=True)]:
                    with contextlib.suppress(psutil.Error):
                        member.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS * (is_running or was_signalled)
        while self._pipes.get_map() and time.monotonic() < deadline:
            self._pass_on(0.2)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self._process.kill()
        self._pipes.close()
        self._process.__exit__(None, None, None)
        self._fetch_files()

    @property
    def was_killed(self) -> bool:
        """Whether it ended as by a crash or for lack of memory, also under a shell."""
        if not (status := self._process.returncode):
            return bool(_KILLED.search(self._tail))
        kills = signal.SIGKILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGTERM
        return any(status in (-number, 128 + number) for number in kills)

    @property
    def was_stopped(self) -> bool:
        """Whether it ended by a signal that says nothing about the script, also under a shell."""
        numbers = (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
        return any(self._process.returncode in (-number, 128 + number) for number in numbers)

    def failure(self) -> str | None:
        """Return how the command failed, with the end of its stderr, or None if it did not."""
        if not ((status := self._process.returncode) or self.was_killed):
            return None
        how = f"exited with status {status}"
        if (number := -status if status < 0 else status - 128) in list(signal.Signals):
            name = signal.Signals(number).name
            how = f"was killed by {name}" if status < 0 else f"{how} ({name})"
            how += ", perhaps for lack of memory" * (number == signal.SIGKILL)
        drafts = (line.rstrip("\r").rpartition("\r")[2] for line in clean(self._tail).split("\n"))
        if not (lines := [line for line in drafts if line.strip()]):
            return f"the command {how}"
        # The first line is what the terminal shows of a failure.
        more = ["The end of its stderr:", *lines[-_TAIL_LINES:]] if len(lines) > 1 else []
        return "\n".join([f"the command {how}: {error_line(lines)}", *more])

    def _pass_on(self, seconds: float) -> bool:
        ready = self._pipes.select(seconds)
        for pipe, _ in ready:
            stream, descriptor = pipe.data
            if not (data := os.read(pipe.fd, 1 << 16)):
                self._pipes.unregister(pipe.fileobj)
                continue
            with contextlib.suppress(OSError):  # It is the worker that warns of a lost log.
                write_all(descriptor, data)
            if stream == "stderr":
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
            self._on_output(stream, data)
        return bool(ready)


def error_line(lines: list[str]) -> str:
    """Return the last error message among these lines, or else the last line that says anything.

    A message that is drawn in a box is returned without the box, on one line.
    """
    lines = [_RANK.sub("", line).rstrip() for line in lines]
    end = next((index for index, line in enumerate(lines) if _AFTERMATH.search(line)), None)
    said = [line for line in lines[: end or None] if line and not _ADVICE.match(line)] or lines
    for index in range(len(said))[::-1][:_LAST_LINES]:
        if said[index].startswith(_BOX_BOTTOM) and (message := _boxed(said[:index])):
            return message
        if _ERROR.fullmatch(said[index]):
            # A message that ends in a colon goes on in the next line.
            return " ".join(map(str.strip, said[index : index + 1 + said[index].endswith(":")]))
    plain = [line for line in said if re.search(r"\w", line) and not line[0].isspace()]
    return (plain or said)[-1].strip()


def _boxed(lines: list[str]) -> str:
    """Return the title and the text of the box that these lines end in, up to any divider."""
    tops = [index for index, line in enumerate(lines) if line.startswith(_BOX_TOP)]
    if not tops:
        return ""
    title, *rows = (_BOX_DRAWING.sub("", line).strip() for line in lines[tops[-1] :])
    text = " ".join(rows[: rows.index("")] if "" in rows[1:] and rows[0] else rows).strip()
    return text if text.startswith(title) else f"{title}: {text}"
