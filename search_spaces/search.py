"""The spec's `search` block: what to tune in each grid cell, for what, and for how long."""

import builtins
import itertools
import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_serializer,
    model_validator,
)

from search_spaces import durations
from search_spaces.identity import canonical

MAX_BUDGET = 2_000
MAX_SHORT_RUNS = 10_000
FIRST_CONFIRM_SEED = 10_000
Seed = Annotated[int, Field(ge=0, lt=2**32)]
STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_MOST_LENGTHS = 4
_REQUIREMENT = re.compile(r"([^<>=]{1,200}?) ?(<=?|>=?) ?([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)")


def _fresh_seeds(count: int) -> list[int]:
    return list(range(FIRST_CONFIRM_SEED, FIRST_CONFIRM_SEED + count))


class Range(BaseModel):
    """The values of one parameter. Both ends are included.

    With a `step`, the values are the low end and whole steps above it. `start` is the value in use
    today, which may lie outside the range.
    """

    model_config = STRICT

    choice: list[Any] | None = Field(default=None, min_length=1)
    uniform: list[float] | None = None
    log_uniform: list[float] | None = None
    log_int: list[builtins.int] | None = None
    int: list[builtins.int] | None = None
    step: builtins.int | float | None = None
    start: Any = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        if not isinstance(value, dict | cls):
            raise ValueError(
                "write it as {log_uniform: [1e-4, 1e-2]}, {choice: [a, b]} or the like"
            )
        return value

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        written = {self.kind: self.values} | ({"step": self.step} if self.step else {})
        return written | ({"start": self.start} if self.has_start else {})

    @model_validator(mode="after")
    def _one_usable_range(self) -> Self:
        kinds = [name for name in type(self).model_fields if name not in ("step", "start")]
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise ValueError(f"give one of {', '.join(kinds)}")
        values = self.values
        if self.kind == "choice":
            if len({json.dumps(v, default=repr) for v in values}) < len(values):
                raise ValueError("a choice is given twice")
        elif len(values) != 2 or values[0] >= values[1]:
            raise ValueError("a range is [low, high], with low below high")
        elif self.kind.startswith("log") and values[0] <= 0:
            raise ValueError("a logarithmic range must be above 0")
        if self.step is not None:
            self._check_step(self.step)
        if self.has_start and self.kind != "choice":
            is_whole = self.kind.endswith("int")
            if type(self.start) not in ((int,) if is_whole else (int, float)):
                raise ValueError(f"its start must be {'an integer' if is_whole else 'a number'}")
        return self

    def _check_step(self, step: float) -> None:
        if self.kind == "choice" or step <= 0:
            raise ValueError("a step is a number above 0, beside a range")
        if self.kind.endswith("int") and not isinstance(step, int):
            raise ValueError("the step of a range of integers must be an integer")
        low, high, width = (Decimal(str(number)) for number in (*self.values, step))
        if (high - low) / width > 10**12 or (high - low) % width:
            raise ValueError(f"steps of {step} do not lead from {low} to {high}")

    def steps(self) -> builtins.int:
        """Return how many steps lead from low to high, or 0 in a range without a `step`."""
        return round((self.values[1] - self.values[0]) / self.step) if self.step else 0

    def at_step(self, index: builtins.int) -> Any:
        """Return the value so many steps above the low end: 0.3, and not 0.30000000000000004."""
        low = self.values[0]
        return type(low)(Decimal(str(low)) + index * Decimal(str(self.step)))

    @property
    def has_start(self) -> bool:
        """Whether a `start` is given. It may well be None."""
        return "start" in self.model_fields_set

    @property
    def kind(self) -> str:
        """Which kind of range this is, such as `uniform` or `choice`."""
        return next(name for name, values in self if values is not None)

    @property
    def values(self) -> list[Any]:
        """The choices, or the two ends."""
        return list(getattr(self, self.kind))

    def rounded(self, value: float) -> Any:
        """Round to about a thousandth of the range, since more digits would clutter the tables.

        In a range with a `step`, round to the nearest step instead.
        """
        low, high = self.values
        if self.step:
            return self.at_step(round((value - low) / self.step))
        scale = min(value, high - low) if self.kind == "log_uniform" else high - low
        return float(min(high, max(low, round(value, 2 - math.floor(math.log10(scale / 1.001))))))


class _Goal(BaseModel):
    model_config = STRICT

    minimize: str | None = Field(default=None, min_length=1)
    maximize: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        if self.minimize and self.maximize:
            raise ValueError("give minimize or maximize, not both")
        return self

    @property
    def metric(self) -> str:
        return self.minimize or self.maximize or ""

    @property
    def direction(self) -> Literal["min", "max"]:
        return "min" if self.minimize else "max"

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that makes lower values of the metric better."""
        return 1 if self.minimize else -1


class Prune(_Goal):
    """Successive halving, by a step metric. That is the search's objective, unless named here."""

    grace: int = Field(ge=1)
    factor: int = Field(default=3, ge=2, le=10)


class Search(_Goal):
    """A spec's `search` block: what to tune, towards what, and with how many runs."""

    space: dict[str, Range] = {}  # It may be empty where variants have ranges of their own.
    budget: int | str  # The cost of so many full runs, or a time.
    confirm_seeds: list[Seed] = Field(default_factory=lambda: _fresh_seeds(5), min_length=1)
    sampler: Literal["tpe", "random", "qmc", "gp"] = "tpe"
    sampler_seed: Seed = 0
    prune: Prune | None = None
    allow_test: bool = False
    at_best: str | None = Field(default=None, min_length=1)  # Judge runs at its best step.
    fidelity: dict[str, list[int | float]] = {}  # One parameter, with its shortest and full value.
    resumes: bool = False  # A function or a command goes on from the files of a shorter run.
    require: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _gp_with_fidelity(cls, given: Any) -> Any:
        has_fidelity = isinstance(given, dict) and given.get("fidelity")
        return {"sampler": "gp"} | given if has_fidelity else given

    @field_validator("budget", mode="before")
    @classmethod
    def _runs_or_time(cls, value: Any) -> Any:
        if isinstance(value, str) and not value.replace(".", "").isdigit():
            durations.seconds(value)
        elif not (type(value) is int and 1 <= value <= MAX_BUDGET):
            count = f"a count of runs above 0 and less than or equal to {MAX_BUDGET}"
            raise ValueError(f"give {count}, or a time as in 12h")
        return value

    @field_validator("fidelity", mode="before")
    @classmethod
    def _shortest_and_full(cls, value: Any) -> Any:
        match list(value.values()) if isinstance(value, dict) else None:
            case []:
                return value
            case [[int() | float() as shortest, int() | float() as full]] if 0 < shortest < full:
                return value
        raise ValueError("give one parameter's shortest and full length, as in {epochs: [2, 30]}")

    @field_validator("require", mode="before")
    @classmethod
    def _bounds(cls, value: Any) -> Any:
        texts = [
            " ".join(str(text).split()) for text in (value if type(value) is list else [value])
        ]
        if not all(map(_REQUIREMENT.fullmatch, texts)):
            raise ValueError("write each as a name, one of < <= > >=, and a number: latency < 10")
        return texts

    @field_validator("confirm_seeds", mode="before")
    @classmethod
    def _count_or_list(cls, value: Any) -> Any:
        if type(value) is int:
            if not 1 <= value <= MAX_BUDGET:
                raise ValueError(f"a count of seeds must be from 1 to {MAX_BUDGET:,}")
            return _fresh_seeds(value)
        return value

    @model_validator(mode="after")
    def _has_objective(self) -> Self:
        if not self.metric:
            raise ValueError("name the objective with minimize or maximize")
        if self.prune and not self.prune.metric:
            goal = {"minimize": self.minimize, "maximize": self.maximize}
            self.prune = self.prune.model_copy(update=goal)
        if self.prune and self.fidelity:
            raise ValueError("give prune or fidelity, not both: fidelity ends poor runs early too")
        if (self.sampler == "gp" or self.resumes) and not self.fidelity:
            raise ValueError(f"{'resumes' if self.resumes else 'the sampler gp'} needs fidelity")
        return self

    @property
    def seconds(self) -> float | None:
        """The budget, if it is a time."""
        return durations.seconds(self.budget) if isinstance(self.budget, str) else None

    @property
    def lengths(self) -> list[int | float]:
        """The lengths that runs get. If there is room, each is at least thrice the last."""
        if not self.fidelity:
            return []
        ((shortest, full),) = self.fidelity.values()
        steps = min(_MOST_LENGTHS - 1, max(1, int(math.log(full / shortest, 3) + 1e-9)))
        between = [shortest * (full / shortest) ** (step / steps) for step in range(1, steps)]
        is_whole = shortest % 1 == full % 1 == 0
        rounded = [type(full)(round(x)) if is_whole else float(f"{x:.2g}") for x in between]
        return [shortest, *rounded, full]

    @property
    def bounds(self) -> list[tuple[str, str, float]]:
        """The name, the relation and the number of each entry of `require`."""
        found = filter(None, map(_REQUIREMENT.fullmatch, self.require))
        return [(match[1], match[2], float(match[3])) for match in found]

    @property
    def has_start(self) -> bool:
        """Whether the values in use today are to run first."""
        return any(extent.has_start for extent in self.space.values())

    @property
    def most_runs(self) -> int:
        """The most runs that a cell's search takes, before any on fresh seeds."""
        if isinstance(self.budget, str):
            return MAX_BUDGET
        lengths = [0, *self.lengths] if self.fidelity else [0, 1]
        least = min(b - a for a, b in itertools.pairwise(lengths))
        return min(MAX_SHORT_RUNS, math.ceil(self.budget * lengths[-1] / least))

    @property
    def budget_text(self) -> str:
        """The budget in words."""
        if isinstance(self.budget, str):
            return self.budget
        runs = "run" if self.budget == 1 else "runs"
        return (
            f"the cost of {self.budget:,} full {runs}"
            if self.fidelity
            else f"{self.budget:,} {runs}"
        )

    def probes(self) -> list[dict[str, Any]]:
        """Return values to check the space with: each choice and each end of a range, in turn."""
        first = {name: extent.values[0] for name, extent in self.space.items()}
        others = [(n, value) for n, extent in self.space.items() for value in extent.values[1:]]
        first |= {name: full for name, (_, full) in self.fidelity.items()}
        short = [first | {name: shortest} for name, (shortest, _) in self.fidelity.items()]
        start = {name: extent.start for name, extent in self.space.items() if extent.has_start}
        # A cell keeps the values of the last probe, so that one has the full length.
        probes = [*short, first, *(first | {name: value} for name, value in others)]
        return [*probes, first | start] if start else probes

    def definition(self, names: Iterable[str]) -> str:
        """Return the text that identifies a search. It leaves out what may grow: budget, seeds."""
        free = {"budget", "confirm_seeds", "allow_test", "space", "resumes"}
        same = self.model_dump(exclude=free, exclude_defaults=True)  # A new key changes no id.
        space = {name: self.space[name].model_dump() for name in names}
        return canonical(same | {"space": space})
