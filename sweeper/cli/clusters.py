"""The commands for clusters: `submit`, `logs` and `stop`."""

import functools
import logging
import shlex
from typing import Annotated, Unpack

import typer

import sweeper
from sweeper.cli.flags import Folder, SpecArgument
from sweeper.options import JobOptions, LogOptions, SubmitOptions

log = logging.getLogger(__name__)


def submit(
    spec: SpecArgument,
    out: Annotated[str, typer.Option(metavar="URI", help="A shared folder or a URI for results.")],
    **options: Unpack[SubmitOptions],
) -> None:
    """Send a sweep to a cluster, where it goes on without you. Submitting again resumes."""
    done = sweeper.submit(spec, out, **options)
    if done.exit_status:
        raise typer.Exit(done.exit_status)
    if done.job_id:
        print(done.job_id, flush=True)
        out = shlex.quote(done.out)
        ways = (f"status {out}", f"logs {out} --follow", f"ui {out}")
        log.info("\n  sweeper ".join(["Submitted. To follow it:", *ways]))
    elif done.manifest:
        print(done.manifest)
        log.info(f"To start or resume the sweep:\n  kubectl replace --force -f {done.manifest}")
    else:
        print(done.text, end="")


def logs(out: Folder, **options: Unpack[LogOptions]) -> None:
    """Show the output of a submitted sweep, or of one run of any sweep."""
    options["show"] = functools.partial(print, end="", flush=True)
    sweeper.logs(out, **options)


def stop(out: Folder, **options: Unpack[JobOptions]) -> None:
    """Make a sweep checkpoint and end, wherever it runs."""
    log.info("Stopped." if sweeper.stop(out, **options) else "The sweep is not running.")
