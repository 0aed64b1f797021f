"""The run files: one JSON file for each finished run. They are the record."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

import pyarrow as pa

from analysis.record.folder import RecordError
from sweeper_common.curves import is_loss
from sweeper_common.scores import score_of

Status = Literal["completed", "diverged", "pruned", "failed", "blocked"]
STATUSES = ("completed", "diverged", "pruned", "failed", "blocked")

GPU_COLUMNS = ("gpu_peak_gb", "gpu_total_gb", "gpu_use")
FIXED_COLUMNS = {
    "run_id": ("key", pa.string()),
    "trainable": ("key", pa.string()),
    "seed": ("key", pa.int64()),
    "status": ("state", pa.string()),
    "error": ("state", pa.string()),
    "lost": ("state", pa.bool_()),
    "phase": ("state", pa.string()),
    "steps": ("state", pa.int64()),
    "duration": ("state", pa.float64()),
    "finished_at": ("provenance", pa.timestamp("us", "UTC")),
    "host": ("provenance", pa.string()),
    "device": ("provenance", pa.string()),
    **dict.fromkeys(GPU_COLUMNS, ("provenance", pa.float64())),
    "git_commit": ("provenance", pa.string()),
    "code_hash": ("provenance", pa.string()),
    "code_files": ("provenance", pa.string()),
    "code_accepted": ("provenance", pa.string()),
    "versions": ("provenance", pa.string()),
}
SOURCE_PATH = "source_path"  # The folder's location, which only a DataFrame has.
STOPPING_RULE = "stopping_rule"  # Only where `decide` chose the number of seeds.
RESERVED_NAMES = frozenset({*FIXED_COLUMNS, SOURCE_PATH, STOPPING_RULE, "step"})
_COLUMN_OF = {name: f"config/{name}" for name in RESERVED_NAMES - {"trainable", "seed"}}
_PARAMETER_OF = {column: name for name, column in _COLUMN_OF.items()}
REPORTED = "reported/"  # The prefix of a metric whose own name is taken.


@dataclass
class RunRecord:
    """A finished run. `history` holds the metrics of steps 1, 2, ... in order."""

    run_id: str
    trainable: str
    seed: int
    status: Status
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    phase: str = "grid"
    duration: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)
    lost: bool = False  # It failed because its worker or machine died, not in its own code.
    reported: dict[str, Any] | None = None  # The metrics without scores, if scores were added.
    parents: dict[str, str] = field(default_factory=dict)  # The `version` of each, by reference.

    def with_scores(self, definitions: Mapping[str, dict[str, Any]]) -> "RunRecord":
        """Return the record with the scores that its history gives among its metrics."""
        if not definitions or self.status in ("failed", "blocked"):
            return self
        scores = {name: score_of(self.history, each) for name, each in definitions.items()}
        metrics = {name: value for name, value in self.metrics.items() if name not in scores}
        metrics |= {name: value for name, value in scores.items() if value is not None}
        return replace(self, metrics=metrics, reported=self.metrics)

    def fields(self) -> dict[str, Any]:
        """Return the record as it is stored. Scores are not, since their definition may change."""
        fields = dict(vars(self))
        if (reported := fields.pop("reported")) is not None:
            fields["metrics"] = reported
        if not self.parents:
            del fields["parents"]
        return fields

    def fixed_columns(self) -> dict[str, Any]:
        """Return the values of the columns that every table of results has."""
        known = {**vars(self), **self.provenance, "steps": len(self.history), "error": self.cause}
        known["finished_at"] = self.finished_at
        return {name: known.get(name) for name in FIXED_COLUMNS}

    def row(self) -> dict[str, Any]:
        """Return the run as a row of the results: fixed columns, parameters and metrics."""
        return self.fixed_columns() | parameter_columns(self.params) | self.metric_columns()

    def metric_columns(self) -> dict[str, Any]:
        """Return the metrics by column. A name may have become reserved since the run."""
        return {REPORTED + n if n in RESERVED_NAMES else n: v for n, v in self.metrics.items()}

    @property
    def finished_at(self) -> datetime | None:
        """When the run finished. It tells the versions of a run apart."""
        text = self.provenance.get("finished_at")
        return datetime.fromisoformat(text) if text else None

    @property
    def version(self) -> str:
        """When the run was trained, which a later evaluation does not change."""
        finished = time_text(self.finished_at) if self.finished_at else ""
        return self.provenance.get("trained_at") or finished

    @property
    def cause(self) -> str | None:
        """A failed run's traceback, or the metrics that make a run count as diverged."""
        if self.status != "diverged":
            return self.error
        metrics = self.reported or self.metrics
        floats = {name: value for name, value in metrics.items() if isinstance(value, float)}
        return ", ".join(f"{n} is {v}" for n, v in floats.items() if not math.isfinite(v))


def column_of(parameter: str) -> str:
    """Return the name of a parameter's column: `lr` for lr, but `config/steps` for steps."""
    return _COLUMN_OF.get(parameter, parameter)


def parameter_of(column: str) -> str:
    """Return the name of the parameter in a column. This undoes `column_of`."""
    return _PARAMETER_OF.get(column, column)


def parameter_columns(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return parameters under the names of their columns."""
    return {column_of(name): value for name, value in params.items()}


def time_text(time: datetime) -> str:
    """Return a `finished_at` from a table as the run files and the ledger write it."""
    return time.isoformat(timespec="microseconds")


def keeps_finite_metrics(cause: object) -> bool:
    """Tell from a diverged run's `cause` whether its finite metrics count: not after a NaN loss."""
    broken = re.findall(r"(.+?) is (?:nan|-?inf)(?:, |$)", cause) if isinstance(cause, str) else []
    return bool(broken) and not any(map(is_loss, broken))


def stopping_rule(question: str) -> str:
    """Return the `stopping_rule` of the runs of a `decide`, from its question as JSON."""
    return f"decide {hashlib.sha256(question.encode()).hexdigest()[:8]}"


def is_test_metric(name: str) -> bool:
    """Tell whether a metric's name has the word "test" in it, in any style of writing."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return any(word.lower() in ("test", "testing", "testset") for word in words)


def full_id(prefix: str, run_ids: Iterable[str], if_none: str) -> str:
    """Return the one id that starts with `prefix`.

    Raises `RecordError` if there are several, or with the message `if_none` if there is none.
    """
    matches = sorted({run_id for run_id in run_ids if run_id.startswith(prefix)})
    if not prefix or not matches:
        raise RecordError(f"{if_none} {prefix!r}")
    if len(matches) > 1:
        raise RecordError(
            f"{prefix!r} starts {len(matches)} ids, such as {' and '.join(matches[:2])}"
        )
    return matches[0]
