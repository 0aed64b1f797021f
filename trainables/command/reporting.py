"""What a command reports: its steps while it runs, and its outcome when it has ended well."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sweeper_common import curves, logs
from sweeper_common.curves import Row
from trainables.command import attempts
from trainables.command.collecting import Collector
from trainables.command.continuing import GUESSED
from trainables.command.printed import PrintedMetrics
from trainables.metrics import Outcome, RunFailed

_MOST_WARNINGS = 3


class Reporter:
    """Follows one attempt at a command. Make it before the command starts.

    `files` and `patterns`, which are by stream, are the spec's `metrics`. If they are `shared` with
    other commands, this one need not give them all. With a `step_metric`, a step ends only where
    that metric is reported.
    """

    def __init__(
        self,
        folder: Path,
        files: Sequence[str],
        patterns: Mapping[str, Mapping[str, str]],
        shared: bool,
        step_metric: str | None,
    ) -> None:
        self._folder, self._files, self._shared = folder, files, shared
        self._step_metric = step_metric
        self._patterns = {name: text for own in patterns.values() for name, text in own.items()}
        self._streams = {s: PrintedMetrics(s, own, self._patterns) for s, own in patterns.items()}
        self._collector = Collector(folder, files, self._patterns)
        self._count = 0  # How many steps have been given out, and their last values.
        self._latest: Row = {}

    def on_output(self, stream: str, data: bytes) -> None:
        """Take what the command has printed."""
        self._collector.add_printed(self._streams[stream].feed(data))

    def note_failure(self) -> None:
        """Tell the next attempt that this one's results are not to be trusted."""
        self._collector.note_failure()

    def new_steps(self) -> list[Row]:
        """Return the steps that have come since the last call."""
        rows, doubtful = self._collector.so_far()
        if self._step_metric in doubtful:  # The run would be pruned by the wrong step.
            return []
        steps = self._as_steps(rows)
        if steps and self._step_metric and self._step_metric not in steps[-1]:
            steps.pop()
        return self.not_yet_given(steps)

    def not_yet_given(self, steps: list[Row]) -> list[Row]:
        """Give out each step once. What a slow source has added to earlier ones joins the next."""
        if new := steps[self._count :]:
            before = curves.last_values(steps[: self._count])
            late = {n: value for n, value in before.items() if self._latest.get(n) != value}
            late.pop(self._step_metric or "", None)
            new[0] = late | new[0]
            self._count, self._latest = len(steps), before | curves.last_values(new)
        return new

    def outcome(self) -> Outcome:
        """Return the results. Raises `RunFailed` if some never came, or cannot be read."""
        for stream in self._streams:
            self.on_output(stream, b"\n")
        log, lines = self._collector.at_end(), self._streams["stdout"].lines
        if problem := lines.lost or log.lost:
            problem = f"the command's last results cannot be read. {problem}"
        elif not log.metrics:
            problem = self._where_we_looked(log.unread)
        elif not curves.has_diverged(log.final, {}):  # It may have given up for that reason.
            problem = self._never_came(log.metrics)
        if problem:
            self.note_failure()
            raise RunFailed(problem)
        warnings = [f"{why}; it is skipped" for why in lines.unread + log.unread][:_MOST_WARNINGS]
        if any(each.dropped_by_wandb for each in self._streams.values()):
            warnings.append(
                "W&B has dropped values whose `step=` was behind its own count, so a metric's last "
                "value may be an earlier one. Log the step as a value: wandb.log({'epoch': ...})"
            )
        if doubtful := sorted(self._collector.in_doubt):
            warnings.append(attempts.doubt(doubtful))
            rest = log.renamed(dict.fromkeys(doubtful)).rows
            log.rows = [row for row in rest if curves.metrics_of([row])]
        warnings += [GUESSED] if self._collector.is_guess else []
        steps = self._as_steps(log.rows)
        return Outcome(log.final, steps, warnings, self._collector.taken_over, bool(doubtful))

    def _as_steps(self, rows: list[Row]) -> list[Row]:
        if not any(self._step_metric in row for row in rows):
            return rows
        steps: list[Row] = [{}]
        for row in rows:
            steps[-1] |= row
            if self._step_metric in row:
                steps.append({})
        return list(filter(None, steps))

    def _never_came(self, metrics: set[str]) -> str | None:
        lacking = [
            f"no line matched {pattern}, the pattern of {name}"
            for name, pattern in self._patterns.items()
            if name not in self._collector.printed and not curves.is_counter(name)
        ]
        lacking += [f"no file fits {pattern}" for pattern in self._collector.unmatched]
        gave_some = metrics & self._patterns.keys() or self._collector.unmatched != self._files
        if not lacking or (self._shared and (gave_some or not self._patterns)):
            return None
        return f"the command exited with status 0, but {', and '.join(lacking)}"

    def _where_we_looked(self, unread: list[str]) -> str:
        kinds = dict.fromkeys([*self._files, *(each.tool or each.name for each in logs.formats())])
        return "\n".join(
            [
                "the command exited with status 0, but gave no metric",
                f"Looked under {self._folder} for {', '.join(kinds)}.",
                "Looked on stdout for lines that are JSON objects or Python dicts.",
                *(f"Looked for matches of {pattern}" for pattern in self._patterns.values()),
                *unread[:_MOST_WARNINGS],
                "The spec's `metrics` can name other files, or printed lines.",
            ]
        )
