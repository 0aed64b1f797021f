"""The spec: what to run. The same object comes from a YAML file, a preset, a dict or Python."""

import contextlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from search_spaces import (
    durations,
    presets,
    stages,
    variants,
    wandb_sweeps,
    yaml_reader,
    zipped,
)
from search_spaces.command import Commands, MetricSources, by_name, check_use, parse
from search_spaces.decide import Decide
from search_spaces.errors import KeyPath, Origin, SpecError
from search_spaces.identity import exact
from search_spaces.scores import Score
from search_spaces.search import STRICT, Prune, Range, Search, Seed
from search_spaces.stages import MAX_STAGES, Need, Needs
from search_spaces.values import MAX_RUNS, Formulas, Groups, Names, Values, plain, unusable
from search_spaces.variants import VARIANT, Variant
from sweeper_common.errors import nearest, suggestion

MAX_VARIANTS = 1_000
MAX_STACK = 512  # Each member holds its log open, and a process may often have only 1024 files.


class Resources(BaseModel):
    """What one run needs. A value left out is the trainable's default, fitted to the machine."""

    model_config = STRICT

    cpu: float | None = Field(default=None, ge=0.01)
    gpu: float | None = Field(default=None, ge=0)

    @field_validator("gpu")
    @classmethod
    def _whole_above_one(cls, gpu: float | None) -> float | None:
        if gpu and gpu > 1 and gpu % 1:
            raise ValueError("more than one GPU must be a whole number")
        return gpu


class Spec(BaseModel):
    """A sweep. `trainable` takes names, and from Python also functions and classes."""

    model_config = STRICT

    name: str = Field("sweep", min_length=1, max_length=100)
    command: Commands | None = None
    metrics: MetricSources = MetricSources()
    seed_argument: str | None = Field("seed", min_length=1)
    argument_style: Literal["plain", "wandb"] = "plain"
    trainable: Names[list[Any]]
    params: Values[dict[str, Any]] = {}
    grid: Values[dict[str, list[Any]]] = {}
    zip: Groups = []
    derived: Formulas = {}
    variants: dict[str, Variant] = Field({}, max_length=MAX_VARIANTS)
    include: Values[list[dict[str, Any]]] = []
    exclude: Values[list[dict[str, Any]]] = []
    seeds: list[Seed] = Field([0], min_length=1)
    scores: dict[str, Score] = {}
    search: Values[Search | None] = None
    decide: Values[Decide | None] = None
    resources: Resources = Resources()
    directions: dict[str, Literal["min", "max"]] = {}
    labels: dict[str, str] = {}
    track: Names[list[Literal["tensorboard", "mlflow"]]] = []
    checkpoint_every: float = Field(60, ge=0)
    keep: Literal["weights", "checkpoint", "nothing"] = "weights"
    retries: int = Field(3, ge=0, le=100)
    timeout: float | None = Field(None, gt=0)
    stack: int | Literal["auto"] = 1
    inputs: Names[Values[list[str]]] = []
    shared: Names[Values[list[str]]] = []  # Folders that all runs write to in common.
    workdir: Literal["run", "project"] = "run"
    stop_after_failures: int = Field(5, ge=0)
    needs: Needs = {}
    stages: dict[str, dict[str, Any]] = Field({}, max_length=MAX_STAGES)

    _origin: Origin = PrivateAttr(default_factory=Origin)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _variant: str | None = PrivateAttr(default=None)

    @property
    def origin(self) -> Origin:
        """Where each key was written, for error messages."""
        return self._origin

    @property
    def folder(self) -> Path:
        """What relative paths resolve against: the key `folder`, or the spec file's folder."""
        return self._folder

    @property
    def commands(self) -> dict[str, list[str]]:
        """The words of each command, under the name by which `trainable` knows it."""
        lines = [self.command, *(variant.command for variant in self.variants.values())]
        return {name: words for line in lines for name, words in by_name(line).items()}

    @property
    def trainables(self) -> list[Any]:
        """The trainables of the spec, and then those of its variants."""
        return [*self.trainable, *(t for each in self.variants.values() for t in each.trainables)]

    @property
    def variant(self) -> str | None:
        """The variant that this spec stands for, if it is one of another's `parts`."""
        return self._variant

    def parts(self) -> dict[str | None, Self]:
        """Return each variant as a spec of its own, by name. Without variants, `{None: self}`."""
        found: dict[str | None, Self] = {}
        for name, variant in self.variants.items():
            changed = variant.merged(dict(self)) | {"variants": {}, "command": self.commands}
            part = found[name] = self.model_copy(update=changed)
            part._origin, part._variant = variants.origin_of(name, self.origin), name
        return found or {None: self}

    @property
    def is_staged(self) -> bool:
        """Whether the spec has stages, or is one stage that needs another sweep."""
        return bool(self.stages or self.needs)

    def stage_specs(self) -> dict[str, Self]:
        """Return each stage as a spec of its own, after those that it needs. Raises `SpecError`."""
        found = {stages.name_for(self.name): self}
        if self.stages:
            found = {
                name: self._checked(content, stages.origin_of(name, self.origin), self.folder)
                for name, content in stages.contents(dict(self), self.origin).items()
            }
        elif found.keys() & self.needs.keys():  # The spec is named after the folder that it needs.
            found = {stages.name_for(f"on_{self.name}"): self}
        needs = {name: stage.needs for name, stage in found.items()}
        order = stages.in_order(needs, {name: stage.origin for name, stage in found.items()})
        return {name: found[name] for name in order}

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        return None if value is None else parse(value)

    @model_validator(mode="before")
    @classmethod
    def _all_commands_by_default(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("command") is not None:
            with contextlib.suppress(ValueError):  # The field's own check reports that.
                return {"trainable": list(by_name(parse(given["command"])))} | given
        if isinstance(given, dict) and (given.get("variants") or given.get("stages")):
            return {"trainable": []} | given  # Each variant or stage may have its own.
        return given

    @field_validator("shared")
    @classmethod
    def _folders_of_the_project(cls, names: list[str]) -> list[str]:
        """Return each folder in one spelling, without those that another already holds."""
        paths = [PurePosixPath(posixpath.normpath(name)) for name in names]
        for name, path in zip(names, paths, strict=True):
            if path.is_absolute() or name.startswith("~"):
                raise ValueError(f"{name} is absolute: give a path from the spec's folder")
            if set(path.parts) <= {".."}:
                raise ValueError("to share the spec's whole folder, write `workdir: project`")
            if re.search(r"[*?\\\0]|\$\{", name):
                raise ValueError(f"{name!r} is no plain path: name each folder, as in data/cache")
        return list(dict.fromkeys(str(path) for path in paths if not set(path.parents) & {*paths}))

    @field_validator("timeout", mode="before")
    @classmethod
    def _seconds(cls, value: Any) -> Any:
        return durations.seconds(value) if isinstance(value, str) else value

    @field_validator("stack", mode="before")
    @classmethod
    def _size_or_auto(cls, value: Any) -> Any:
        if value != "auto" and not (type(value) is int and 1 <= value <= MAX_STACK):
            raise ValueError(f"give a count of runs from 1 to {MAX_STACK}, or auto")
        return value

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, value: Any) -> Any:
        if type(value) is int:
            if not 1 <= value <= MAX_RUNS:
                raise ValueError(f"a count of seeds must be from 1 to {MAX_RUNS:,}")
            return list(range(value))
        return plain(value)

    @classmethod
    def from_mapping(
        cls, content: Any, origin: Origin | None = None, folder: Path | None = None
    ) -> Self:
        """Return a checked spec whose paths resolve against `folder`. Raises `SpecError`."""
        origin = origin or Origin()
        if not isinstance(content, Mapping):
            raise origin.error((), "a spec is a mapping with keys such as trainable, grid, seeds")
        if wandb_sweeps.is_sweep_file(content):
            content, origin = wandb_sweeps.convert(content, origin, cls.model_fields)
        # A section with everything under it commented out is the same as none.
        given = {k: v for k, v in content.items() if v is not None or not _is_section(k)}
        folder = folder or Path.cwd()
        if (named := given.pop("folder", None)) is not None:
            folder = (folder / os.path.expanduser(str(named))).resolve()
            if not folder.is_dir():
                raise origin.error(("folder",), f"there is no folder {folder}")
        spec = cls._checked(given, origin, folder)
        if spec.is_staged:
            spec.stage_specs()
        return spec

    @classmethod
    def _checked(cls, given: dict[str, Any], origin: Origin, folder: Path) -> Self:
        try:
            spec = cls.model_validate(given)
        except ValidationError as error:
            raise _explain(error, origin) from None
        spec._origin, spec._folder = origin, folder
        if not spec.stages:
            spec._check()
        return spec

    def _check(self) -> None:
        error = self.origin.error
        self._check_parameters()
        if self.variants:
            self._check_variants()
        elif not self.trainable:
            raise error(("trainable",), "trainable is empty")
        check_use(self.commands, self.trainables, self.metrics, self.origin)
        self._refuse_repeats(("seeds",), self.seeds)
        parts = self.parts().values()
        if self.search and not any(part.search and part.search.space for part in parts):
            raise error(("search", "space"), "search.space is missing: say what to tune")
        cells = sum(
            (zipped.size(part.grid, part.zip) + len(part.include)) * len(part.trainable)
            for part in parts
        )
        if (runs := cells * self.runs_per_cell) > MAX_RUNS:
            raise error(("grid",), f"the grid has {runs:,} runs, and the limit is {MAX_RUNS:,}")

    def _check_variants(self) -> None:
        error = self.origin.error
        for path, name, _ in self.assignments():
            if name == VARIANT:
                raise error(path, "variant is the column of the variants: rename the parameter")
        for key in ("include", "exclude"):
            for index, entry in enumerate(getattr(self, key)):
                for name in variants.named_in(entry):
                    if not (isinstance(name, str) and name in self.variants):
                        hint = suggestion(name, self.variants)
                        raise error((key, index, VARIANT), f"there is no variant {name!r}{hint}")
        for name, variant in self.variants.items():
            place = ("variants", name)
            if not name.strip():
                raise error(place, "a variant needs a name")
            if variant.command and variant.trainable:
                raise error(place, f"give {name} a trainable or a command, not both")
            if not (self.trainable or variant.trainables):
                raise error(place, f"{name} has no trainable or command, and nor has the spec")
            if variant.space and not self.search:
                problem = "space needs a `search` block, with the objective and the budget"
                raise error((*place, "space"), problem)
        for part in self.parts().values():
            part._check_parameters()

    def _check_parameters(self) -> None:
        error = self.origin.error
        for index, entry in enumerate(self.trainable):
            if not (isinstance(entry, str) or callable(entry)):
                raise error(("trainable", index), f"trainable must be a name, not {entry!r}")
        self._refuse_repeats(("trainable",), [t for t in self.trainable if isinstance(t, str)])
        for name, axis in self.grid.items():
            if not axis:
                raise error(("grid", name), f"the axis {name} is empty")
            if name in self.params:
                raise error(("grid", name), f"{name} is in both params and grid")
        for path, name, value in self.assignments():
            single = path[0] in ("include", "exclude")
            if name in ("seed", "seeds") or (name == "trainable" and not single):
                key = "trainable" if name == "trainable" else "seeds"
                raise error(path, f"{name} is not a parameter: use the top-level key `{key}`")
            if name != "trainable" and (problem := unusable(value)):
                raise error(path, f"{name}: {problem}")
            if name in self.derived and path[0] in ("params", "grid", "search", "include"):
                raise error(path, f"{name} is in both {path[0]} and derived")
        zipped.check(self.grid, self.zip, self.origin)
        for name, axis in self.grid.items():
            if not any(name in group for group in self.zip):
                self._refuse_repeats(("grid", name), axis)
        for index, rule in enumerate(self.exclude):
            if not rule:
                raise error(("exclude", index), "an empty exclude rule would exclude everything")
        if self.search:
            self._check_search(self.search)

    def _check_search(self, search: Search) -> None:
        error, confirm = self.origin.error, ("search", "confirm_seeds")
        self._refuse_repeats(confirm, search.confirm_seeds)
        if shared := sorted(set(search.confirm_seeds).intersection(self.seeds)):
            raise error(
                confirm, f"seed {shared[0]} is in seeds too, but confirming takes fresh ones"
            )
        for path, name, _ in self.assignments():
            if name in search.space and path[0] not in ("search", "exclude", "variants"):
                raise error(path, f"{name} is in both {path[0]} and search.space")
        for fidelity, (_, full) in search.fidelity.items():
            for path, name, value in self.assignments():
                is_full = path[0] == "params" and value == full
                if name == fidelity and path[1] != "fidelity" and not is_full:
                    raise error(
                        path, f"{name} is set by search.fidelity, whose full length is {full}"
                    )
        if search.prune and (score := self.scores.get(search.prune.metric)):
            if score.is_time:
                problem = f"name the step metric to prune by, as in `maximize: {score.of}`"
                raise error(("search", "prune"), problem)
            # A score comes at a run's end, so runs are pruned by its curve.
            prune = search.prune.model_copy(update={f"{search.prune.direction}imize": score.of})
            self.search = search.model_copy(update={"prune": prune})

    @property
    def first_seeds(self) -> list[int]:
        """The seeds on which configurations are first compared: fresh ones after a search."""
        return self.search.confirm_seeds if self.search else self.seeds

    @property
    def runs_per_cell(self) -> int:
        """The runs that each combination of the grid takes."""
        if not (search := self.search):
            return len(self.seeds)
        return search.most_runs + len(search.confirm_seeds) * (1 + search.has_start)

    def assignments(self) -> list[tuple[KeyPath, str, Any]]:
        """Return the key path, name and value of every place where a parameter is named."""
        sections: list[tuple[KeyPath, dict[str, Any]]] = [
            (("params",), self.params),
            (("grid",), self.grid),
            (("search", "space"), self.search.space if self.search else {}),
            (("search", "fidelity"), self.search.fidelity if self.search else {}),
            (("derived",), self.derived),
        ]
        for name, variant in self.variants.items():
            sections += [(("variants", name, k), part) for k, part in variant.sections().items()]
        selector = VARIANT if self.variants or self.variant else None
        for key in ("include", "exclude"):
            for index, entry in enumerate(getattr(self, key)):
                sections.append(((key, index), {n: v for n, v in entry.items() if n != selector}))
        return [
            ((*at, name), name, value.values if isinstance(value, Range) else value)
            for at, part in sections
            for name, value in part.items()
        ]

    def _refuse_repeats(self, path: KeyPath, values: Sequence[Any]) -> None:
        seen = set()
        for index, value in enumerate(values):
            key = value if type(value) is int else exact(value)
            if key in seen:
                raise self.origin.error((*path, index), f"duplicate {value!r} in {path[-1]}")
            seen.add(key)


SpecSource = Spec | Mapping[str, Any] | str | os.PathLike[str]


def load_spec(source: SpecSource) -> Spec:
    """Return the spec of a file, a preset's name, a mapping or a `Spec`. Raises `SpecError`."""
    if isinstance(source, Spec):
        return Spec.from_mapping(dict(source), source.origin, source.folder)
    if isinstance(source, Mapping):
        return Spec.from_mapping(source)
    path, known = Path(source).expanduser(), presets.files()
    folder = path.absolute().parent
    if not path.is_file():
        if str(source) not in known:
            nearby = [*known, *map(str, sorted(path.parent.glob("*.y*ml")))]
            raise SpecError(f"{source} is no spec file or preset{suggestion(source, nearby)}")
        path, folder = known[str(source)], Path.cwd()
    content, origin = yaml_reader.read_file(path)
    if wandb_sweeps.is_sweep_file(content):
        content, origin = yaml_reader.read_file(path, like_wandb=True)
    if isinstance(content, dict):
        content.setdefault("name", path.stem)
    return Spec.from_mapping(content, origin, folder)


def _is_section(key: str) -> bool:
    default = Spec.model_fields[key].default if key in Spec.model_fields else None
    return default in ([], {}) or isinstance(default, BaseModel)


def _explain(error: ValidationError, origin: Origin) -> SpecError:
    # A misspelt key also makes the right one missing, so report the misspelling first.
    first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
    path = first["loc"]
    name = ".".join(key for key in path if isinstance(key, str))
    if first["type"] == "extra_forbidden":
        owners: dict[Any, type[BaseModel]] = {
            "metrics": MetricSources,
            "resources": Resources,
            "search": Search,
            "prune": Prune,
            "decide": Decide,
        }
        if path[0] == "variants" and len(path) == 3:
            close = nearest(path[-1], Variant.model_fields)
            hint = f"did you mean {close!r}?" if close else f"write `params: {{{path[-1]}: …}}`"
            return origin.error(path, f"unknown key {name!r}; {hint}")
        nested = Score if path[0] == "scores" else Need if path[0] == "needs" else Range
        valid = (Spec if len(path) == 1 else owners.get(path[-2], nested)).model_fields
        return origin.error(path, f"unknown key {name!r}{suggestion(path[-1], valid)}")
    if path == ("trainable",) and first["type"] == "missing":
        return origin.error(path, "the key 'trainable' is missing, or 'command' in its place")
    if first["type"] == "missing":
        return origin.error(path, f"the key {name!r} is missing")
    if first["type"] == "too_short":
        return origin.error(path, f"{name} is empty")
    problem = first["msg"].removeprefix("Value error, ").partition(" or instance of ")[0]
    if isinstance(first["input"], dict) and first["type"] == "value_error":
        return origin.error(path, f"{name}: {problem}")
    return origin.error(
        path, f"{name} is {first['input']!r:.80}: {problem[0].lower()}{problem[1:]}"
    )
