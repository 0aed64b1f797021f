"""A command as a trainable: a generator that starts it, and yields its steps as they come."""

import contextlib
import json
import os
import shlex
import signal
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sweeper_common.files import write_all
from trainables.command import arguments, scripts
from trainables.command.process import CommandKilled, OnOutput, Process
from trainables.command.reporting import Reporter
from trainables.declaration import Declaration
from trainables.metrics import Metrics, Outcome, RunFailed
from trainables.parents import upstreams

_POLL_SECONDS = 0.25
_POLL_SHARE = 0.03  # The most of a run's time that goes into reading its metrics.


@dataclass(frozen=True)
class Command:
    """A command line, called as a trainable is. It runs in the working directory.

    `files`, `stdout` and `stderr` are as under the spec's `metrics`. `seed_argument` is the seed's
    name in `${args}`, or None to leave it out. With a `step_metric`, a step ends only where that
    metric is reported, so that pruning finds it at every step.
    """

    words: list[str]
    files: list[str] = field(default_factory=list)
    stdout: dict[str, str] = field(default_factory=dict)
    stderr: dict[str, str] = field(default_factory=dict)
    seed_argument: str | None = "seed"
    step_metric: str | None = None
    shares_metrics: bool = False  # Whether other commands have the same `metrics`.
    like_wandb: bool = False  # Whether values are written as W&B's agent writes them.
    needs: tuple[str, ...] = ()  # The stages that its words name, as in ${pretrain.dir}.

    @property
    def code_text(self) -> str:
        """What counts as the command's code, beside its files."""
        parts = [self.words, self.seed_argument, self.files, self.stdout, self.stderr]
        return json.dumps([*parts, "like_wandb"] if self.like_wandb else parts, sort_keys=True)

    @property
    def variables(self) -> list[str]:
        """The environment variables that its words name with `${envvar:…}`."""
        names, prefix = arguments.names_in(self.words), arguments.ENVIRONMENT
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def code_files(self) -> list[Path]:
        """Return the scripts that the command seems to start, from the working directory."""
        return scripts.scripts_of([word.replace("${project_dir}", ".") for word in self.words])

    def receives(self, parameter: str) -> bool:
        """Tell whether a parameter's value gets to the command."""
        return any(
            name in arguments.ALL_PARAMETERS
            or f"{parameter}.".startswith(f"{name}.")
            or name.startswith(f"{parameter}.")
            for name in arguments.names_in(self.words)
            if not self.is_of_a_parent(name)
        )

    def is_of_a_parent(self, name: str) -> bool:
        """Tell whether a name in ${…} stands for something of a parent."""
        stage, dot, _ = name.partition(".")
        return bool(dot) and stage in self.needs

    def line(
        self,
        config: dict[str, Any],
        seed: int,
        run_dir: Path,
        run_id: str,
        project_dir: Path,
        of_parents: dict[str, Any] | None = None,
    ) -> list[str]:
        """Return a run's program and arguments. Raises `KeyError` for a name without a value.

        Without `of_parents`, what a parent would give stands in angle brackets.
        """
        values = seed, str(run_dir), run_id, str(project_dir)
        run = dict(zip(arguments.RUN_NAMES, values, strict=True))
        if of_parents is None:
            names = filter(self.is_of_a_parent, arguments.names_in(self.words))
            of_parents = {name: f"<{name}>" for name in names}
        run |= of_parents
        return arguments.fill(self.words, self._passed(config, seed), run, self.like_wandb)

    def without_variables(self) -> "Command":
        """Return the command for showing. `${envvar:NAME}` stays, since it may be a secret."""
        opening = "${" + arguments.ENVIRONMENT
        return replace(self, words=[word.replace(opening, f"${opening}") for word in self.words])

    def __call__(self, config: dict[str, Any], seed: int) -> Generator[Metrics, None, Outcome]:
        """Run the command in the folder that SWEEPER_RUN_DIR names, and yield its steps.

        Raises `RunFailed` if it cannot start, ends badly, or gives no metric.
        """
        folder = Path(os.environ["SWEEPER_RUN_DIR"])
        self._write_parameters(folder, self._passed(config, seed))
        patterns = {"stdout": self.stdout, "stderr": self.stderr}
        reporter = Reporter(folder, self.files, patterns, self.shares_metrics, self.step_metric)
        with _sigterm_deferred() as signals:
            process, pause = self._start(config, seed, folder, reporter.on_output), _POLL_SECONDS
            try:
                while process.follow(pause) and not signals:
                    started = time.monotonic()
                    steps = reporter.new_steps()
                    pause = max(_POLL_SECONDS, (time.monotonic() - started) / _POLL_SHARE)
                    yield from steps
            finally:
                process.close(was_signalled=bool(signals))
        if failure := process.failure():
            if not process.was_stopped:
                reporter.note_failure()
            yield from reporter.new_steps()
            raise (CommandKilled if process.was_killed else RunFailed)(failure)
        outcome = reporter.outcome()
        yield from reporter.not_yet_given(outcome.history)
        return outcome

    def _start(
        self, config: dict[str, Any], seed: int, folder: Path, on_output: OnOutput
    ) -> Process:
        project = Path(os.environ.get("SWEEPER_PROJECT_DIR", Path.cwd()))
        run = config, seed, folder, os.environ["SWEEPER_RUN_ID"], project, self._of_parents()
        try:
            write_all(2, os.fsencode(f"$ {shlex.join(self.without_variables().line(*run))}\n"))
            return Process(self.line(*run), folder, on_output)
        except KeyError as error:
            raise RunFailed(f"the command needs {error}, which has no value here") from None
        except (OSError, ValueError) as error:
            raise RunFailed(f"{self.words[0]} cannot be started: {error}") from None

    def _of_parents(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for stage in self.needs:
            first = (several := upstreams(stage))[0]
            own = first.config | dict(arguments.leaves(first.config))
            own |= {"dir": str(first.dir), "seed": first.seed, "run_id": first.run_id}
            own["dirs"] = tuple(str(parent.dir) for parent in several)
            found |= {f"{stage}.{name}": value for name, value in own.items()}
        return found

    def _passed(self, config: dict[str, Any], seed: int) -> dict[str, Any]:
        if self.like_wandb:  # A nested parameter is in its mapping, and under a dotted name too.
            nested = tuple(f"{name}." for name, value in config.items() if isinstance(value, dict))
            config = {name: value for name, value in config.items() if not name.startswith(nested)}
        return config | ({self.seed_argument: seed} if self.seed_argument else {})

    def _write_parameters(self, folder: Path, passed: dict[str, Any]) -> None:
        (folder / arguments.OURS).mkdir(exist_ok=True)
        (folder / arguments.JSON_FILE).write_text(json.dumps(passed))
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # W&B reads this version, in which 1e-05 and no are not as in 1.2.
        values = {name: {"value": value} for name, value in passed.items()}
        yaml.dump({"wandb_version": 1} | values, folder / arguments.WANDB_FILE)


class CommandDeclaration(Declaration):
    """A command's parameters are those that it receives. The others are no part of its runs."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._command = command
        self._received: dict[str, bool] = {}

    def resolve(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that get to the command."""
        for name in given.keys() - self._received.keys():
            self._received[name] = self._command.receives(name)
        return super().resolve({name: given[name] for name in given if self._received[name]})


@contextlib.contextmanager
def _sigterm_deferred() -> Iterator[list[int]]:
    """Outlive the command: note SIGTERM in the list given, and act on it when the block ends."""
    received: list[int] = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)
        if received:
            signal.raise_signal(signal.SIGTERM)
    if received:  # Many scripts exit with status 0 then, although they are not done.
        raise RunFailed("the command was stopped by SIGTERM")
