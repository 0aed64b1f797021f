"""The environment in which Ray contacts nothing, and the end of a Ray that we started."""

import contextlib
import os
import secrets
import site
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

# Wherever Ray runs: no usage reports, and no `uv run` resolving packages again in each worker.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_KEEPER_SECONDS = 3.0
REAL_HOME_VARIABLE = "SWEEPER_REAL_HOME"
EXPECTED_NODES_VARIABLE = "SWEEPER_EXPECTED_NODES"  # for a cluster that is still starting
PLANNED_NODES_VARIABLE = "SWEEPER_PLANNED_NODES"  # for one whose nodes come and go, as Slurm's jobs
BUSY_FILE_VARIABLE = "SWEEPER_BUSY_FILE"  # A node's workers keep touching it while they have runs.
# Tune's actors have an environment of their own, so workers started ahead would only idle.
NO_PRESTART = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


def restore_home() -> None:
    """Once Ray is up: the user's code and storage credentials need the real home."""
    if home := os.environ.get(REAL_HOME_VARIABLE):
        os.environ["HOME"] = home


def private_home(home: Path) -> dict[str, str]:
    """Make a folder Ray's home, and return the variables for that. Set them before Ray's import.

    A head node asks cloud metadata addresses what it runs on, even with usage reports off,
    unless its home holds `ray_bootstrap_config.yaml`. So it gets a home that does.
    """
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        REAL_HOME_VARIABLE: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise move with the home
    }


def environment(home: Path) -> dict[str, str]:
    """Return the variables of a Ray on loopback, with a `private_home` and a token of its own."""
    own = private_home(home) | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(home / "token"),
    }
    (home / "token").write_text(secrets.token_hex(32))
    of_another = "RAY_ADDRESS", "RAY_AUTH_TOKEN", "SWEEPER_CARDS"
    inherited = {name: value for name, value in os.environ.items() if name not in of_another}
    return amd_variables() | inherited | QUIET | NO_PRESTART | own


def amd_variables() -> dict[str, str]:
    """Return defaults for a node with AMD cards. Slurm names them in a way that Ray refuses."""
    if (given := os.environ.get("ROCR_VISIBLE_DEVICES")) is None:
        return {}
    # HIP counts within those that ROCr lets it see.
    return {"HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(given.split(",")) if given else 0)))}


def kill_session(leader: int) -> None:
    """Kill what was started in the session of this process, other than the calling process."""
    descendants: set[psutil.Process] = set()
    for _ in range(5):  # Again, for any that were being started.
        members = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader and _is_running(process := psutil.Process(pid)):
                    descendants.update(process.children(recursive=True))
                    members.append(process)
        if not members:
            break
        _kill(members)
        time.sleep(0.05)
    # Runs have sessions of their own. Their keepers end them, and miss no process in doing so.
    descendants.discard(psutil.Process())
    deadline = time.monotonic() + _KEEPER_SECONDS
    while any(map(_is_running, descendants)) and time.monotonic() < deadline:
        time.sleep(0.02)
    _kill(descendants)


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
