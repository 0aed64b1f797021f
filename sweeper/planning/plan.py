"""A plan: the configurations that a spec asks for, and what their runs need."""

import contextlib
import itertools
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from analysis.record import RESERVED_NAMES, Sweep, column_of, describe, variants
from search_spaces import Configuration, Spec, scores
from search_spaces.decide import Question
from search_spaces.errors import KeyPath
from search_spaces.grid import resolve
from search_spaces.identity import exact
from search_spaces.variants import VARIANT
from sweeper.messages import counted
from sweeper.planning.run_ids import RunIds
from sweeper.project import bundle, provenance, snapshot
from sweeper.project.code import SweepCode
from sweeper.project.imports import frameworks
from sweeper.project.loading import Project, file_of, users_traceback
from sweeper.resources import ResourceRequest
from sweeper.runs import Job, Run
from sweeper_common.errors import InputError
from trainables.builtin import BUILTINS
from trainables.command import Command
from trainables.command.scripts import existing_files
from trainables.declaration import Declaration


@dataclass
class Plan:
    """A checked spec, with its trainables loaded and its grid expanded."""

    spec: Spec  # Its trainables are given by name.
    project: Project
    targets: dict[str, Any]  # A built-in stays a name, so that torch can wait.
    objects: dict[str, Any]  # The targets that cannot be loaded from their names.
    declarations: dict[str, Declaration]
    configurations: list[Configuration]
    code: SweepCode
    named_code: dict[str, Any] = field(default_factory=dict)  # What parameters name, as a prior.
    question: Question | None = None  # What `decide` compares.
    ids: RunIds = field(default_factory=RunIds)

    def run_id(self, config: Configuration, seed: int) -> str:
        """Return a run's id: that of a stored run only if it had exactly these values."""
        return self.ids.of(config, seed, self.declarations[config.trainable].defaults)

    def confirming(self, config: Configuration, seed: int) -> list[Run]:
        """Return the runs that confirm a search's winner on one seed."""
        return [Run(self.run_id(config, seed), config.trainable, config.params, seed, "confirm")]

    @property
    def by_stage(self) -> dict[str, "Plan"]:
        """The plan of each stage. Without stages, `{"": self}`."""
        return {"": self}

    @property
    def plans(self) -> list["Plan"]:
        """The plan of each stage, or else this one."""
        return list(self.by_stage.values())

    def described(self) -> dict[str, dict[str, Any]]:
        """Return what an analysis needs to know of each stage, if there are any."""
        return {}

    def inherited(self, run: Run) -> dict[str, Any]:
        """Return a run's stage and its ancestors' values, under the names of their columns."""
        return {}

    def outdated(self, folder: Sweep, retried: Collection[str] = ()) -> list[str]:
        """Return the finished runs that no longer stand. Only a run with parents can be one."""
        return []

    @property
    def headline(self) -> list[str]:
        """The metrics that a table shows unless it is asked for others."""
        declared = [name for found in self.declarations.values() for name in found.headline]
        return list(dict.fromkeys([*self.scores, *self.spec.directions, *declared]))

    @cached_property
    def parts(self) -> dict[str | None, Spec]:
        """The spec of each variant, under the name that its configurations have."""
        return self.spec.parts()

    def resolve(self, cell: Configuration, values: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters of a search's cell with these values. Raises `ValidationError`."""
        declaration = self.declarations[cell.trainable]
        return resolve(self.parts[cell.variant], cell.trainable, declaration, cell.params | values)

    def probes(self, config: Configuration) -> list[dict[str, Any]]:
        """Return values that span what a search may propose for a cell, or `[{}]` in a grid."""
        search = self.parts[config.variant].search
        return search.probes() if search else [{}]

    def save_variants(self, folder: Sweep) -> None:
        """Store the variant of each run that has got its id since the last call."""
        if self.ids.unsaved:
            variants.write(folder, self.ids.unsaved)
            self.ids.unsaved = {}

    def upload(self, data: list[Path], with_project: bool = True) -> bundle.Contents:
        """Return what other nodes need, beside these prepared files."""
        folder, root, starts = self.code.folder, self._top(), self._starts()
        has_code = any(name not in BUILTINS for name in (*self.targets, *self.named_code))
        words = [word for command in self.commands.values() for word in command.words]
        words += [v for c in self.configurations for v in c.params.values() if isinstance(v, str)]
        named = [
            name for name in existing_files(list(set(words)), folder) if not name.is_absolute()
        ]
        used = self.code.files() | {Path(os.path.normpath(folder / name)) for name in named}
        project = bundle.Project(root, starts, sorted(used), self.secret_variables)
        return bundle.Contents(folder, project if has_code else None, data, with_project)

    @property
    def commands(self) -> dict[str, Command]:
        """The trainables that are commands."""
        return {n: target for n, target in self.targets.items() if isinstance(target, Command)}

    @property
    def secret_variables(self) -> frozenset[str]:
        """The variables that commands name with `${envvar:…}`."""
        return frozenset(name for command in self.commands.values() for name in command.variables)

    def _starts(self) -> list[Path]:
        """Return the files that the spec itself names as code."""
        folder = self.code.folder
        with contextlib.chdir(folder):
            scripts = [file for command in self.commands.values() for file in command.code_files()]
        files = [file_of(name, folder) for name in (*self.targets, *self.named_code)]
        return [*filter(None, files), *(Path(os.path.normpath(folder / file)) for file in scripts)]

    def _top(self) -> Path:
        """Return the folder that holds the spec's, and the code that it names close by."""
        folder = self.code.folder
        near = [f for f in self._starts() if os.path.relpath(f, folder).count("../") <= 2]
        top = Path(os.path.commonpath([folder, *(file.parent for file in near)]))
        return folder if Path.home().is_relative_to(top) else top

    def place_of(self, parameter: str) -> KeyPath:
        """Return the first key of the spec that names this parameter."""
        places = (place for place, name, _ in self.spec.assignments() if name == parameter)
        return next(places, ("trainable",))

    @cached_property
    def parameter_names(self) -> list[str]:
        """The names that any configuration has or tunes."""
        return list({n: None for c in self.configurations for n in (*c.params, *c.tuned)})

    @cached_property
    def implied(self) -> set[str]:
        """The parameters that follow from the variant, or from a formula."""
        derived = {name for part in self.parts.values() for name in part.derived}
        if not self.spec.variants:
            return derived
        values: dict[tuple[str | None, str], set[str]] = {}
        for config in self.configurations:
            for name, value in (config.params | {"trainable": config.trainable}).items():
                values.setdefault((config.variant, name), set()).add(exact(value))
        inside = {name for (_, name), own in values.items() if len(own) > 1}
        return derived | {name for _, name in values} - inside

    @property
    def with_defaults(self) -> list[str]:
        """The parameters that have a declared default."""
        return list({name: None for found in self.declarations.values() for name in found.defaults})

    @cached_property
    def varying(self) -> list[str]:
        """The parameters that tell this sweep's configurations apart."""
        first: dict[str, Any] = {}
        found = {
            name
            for config in self.configurations
            for name, value in config.params.items()
            if (known := first.setdefault(name, value)) is not value
            and (known != value or exact(known) != exact(value))
        }.union(*(config.tuned for config in self.configurations))
        # A mapping whose leaf is swept would only repeat that leaf.
        found -= {name.rpartition(".")[0] for name in found} - self.spec.grid.keys()
        return [name for name in self.parameter_names if name in found]

    @property
    def directions(self) -> dict[str, str]:
        """Whether each metric is to be low or high, as declared or as the spec says."""
        declared = (found.directions.items() for found in self.declarations.values())
        given = dict(itertools.chain(*declared, self.spec.directions.items()))
        return scores.directions(self.spec.scores, given) | given

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        """The definition of each of the spec's scores, as a sweep folder stores it."""
        return scores.definitions(self.spec.scores, self.directions, self.spec.origin)

    def curve_of(self, metric: str) -> str:
        """Return the metric that a score is made from, or any other metric as it is."""
        return self.spec.scores[metric].of if metric in self.spec.scores else metric

    def incomparable(self, metric: str) -> list[str]:
        """Return the parameters across which a trainable declares that a metric cannot compare."""
        curve = self.curve_of(metric)
        return [
            n for found in self.declarations.values() for n in found.incomparable.get(curve, ())
        ]

    def definition_of(self, metric: str) -> str:
        """Return text that changes when a score is defined anew, or "" for any other metric."""
        return exact(self.scores[metric]) if metric in self.spec.scores else ""

    def summary(self) -> str:
        """Return a line with the sweep's name and size."""
        configs, seeds = len(self.configurations), len(self.spec.seeds)
        most = self.spec.decide.max_seeds if self.spec.decide else 0
        if search := self.spec.search:
            each = f"{search.budget_text} on {counted(seeds, 'seed')}"
            each += f", then {len(search.confirm_seeds)} to confirm"
            each += f", and up to {most} to decide" if most else ""
            return f"{self.spec.name}: a search in {counted(configs, 'cell')}, of {each}"
        product = f"{counted(configs, 'configuration')} × {counted(seeds, 'seed')}"
        more = f", then up to {most} seeds until decided" if most > seeds else ""
        return f"{self.spec.name}: {product} = {counted(configs * seeds, 'run')}{more}"

    def label(self, config: Run | Configuration) -> str:
        """Return the trainable, the values that vary and any seed, as one line."""
        words = [f"{name}={config.params[name]}" for name in self.varying if name in config.params]
        seed = [f"seed={config.seed}"] if isinstance(config, Run) else []
        variant = (
            self.ids.variants.get(config.run_id) if isinstance(config, Run) else config.variant
        )
        return " ".join([*([f"{variant}:"] if variant else []), config.trainable, *words, *seed])

    def requests(self) -> dict[str, ResourceRequest]:
        """Return what a run of each trainable needs."""
        asked, requests = self.spec.resources, {}
        for name, declaration in self.declarations.items():
            could_use_gpu = bool(frameworks(self.code.libraries[name]))
            wanted = {"cpu": 1, "gpu": int(could_use_gpu)} | declaration.resources
            wanted |= asked.model_dump(exclude_none=True)
            size = self.spec.stack if declaration.stacks else 1
            if size == "auto" or (size > 1 and asked.gpu is None):  # A stack can fill a card.
                wanted["gpu"] = math.ceil(wanted["gpu"])
            requests[name] = ResourceRequest(wanted["cpu"], wanted["gpu"], asked.gpu is None)
        return requests

    def job(self, folder: Sweep, results: pa.Table) -> Job:
        """Return what the workers need to know, for a folder that holds these results."""
        roles = describe(results)["roles"]
        parameters = [name for name, role in roles.items() if role == "parameter"]
        parameters += [VARIANT] if self.spec.variants else []
        root = snapshot.root_of(self._top())
        # A built-in writes no file of its own, so it needs no copy of the project.
        isolated = [name for name in self.declarations if name not in BUILTINS or self.named_code]
        return Job(
            folder=folder,
            project=self.code.folder,
            objects=self.objects,
            requests=self.requests(),
            code=self.code,
            versions=", ".join(map(" ".join, provenance.versions().items())),
            git_commit=provenance.git_commit(self.project.folder),
            taken_names=RESERVED_NAMES.union(parameters, map(column_of, self.parameter_names)),
            checkpoint_every=self.spec.checkpoint_every,
            keep=self.spec.keep,
            retries=self.spec.retries,
            timeout=self.spec.timeout,
            stack=self.spec.stack,
            torch_users=frozenset(filter(self._needs_torch_for_gpu, self.declarations)),
            root=os.path.relpath(root, self.code.folder),
            isolated=frozenset(isolated if self.spec.workdir == "run" else ()),
            shared=tuple(self.spec.shared),
            preloads=frozenset(name for name, d in self.declarations.items() if d.preloads),
            commands=self.commands,
            secret_variables=self.secret_variables,
        )

    def _needs_torch_for_gpu(self, name: str) -> bool:
        """Tell whether a trainable would use its GPU through the torch that Sweeper has."""
        if isinstance(self.targets[name], Command):  # It may have an environment of its own.
            return False
        # Beside JAX or TensorFlow, a CPU build of torch may be there only to load data.
        return name in BUILTINS or frameworks(self.code.libraries[name]) == {"torch"}

    def prepare_data(self) -> list[Path]:
        """Let each trainable get its data ready, and return the files. Raises `InputError`."""
        files = []
        for name, declaration in self.declarations.items():
            cells = [config for config in self.configurations if config.trainable == name]
            with self.project.as_working_directory():
                configs = self._probed(cells) if self.spec.search else [c.params for c in cells]
                try:
                    files += [file.absolute() for file in declaration.prepare(configs)]
                except Exception as error:
                    if name in BUILTINS or isinstance(error, InputError):
                        raise
                    problem = f"preparing the data of {name} failed:\n{users_traceback(error)}"
                    raise InputError(problem) from error
        return list(dict.fromkeys(files))

    def _probed(self, cells: list[Configuration]) -> list[dict[str, Any]]:
        configs = []
        for cell in cells:
            for probe in self.probes(cell):
                with contextlib.suppress(ValidationError):
                    configs.append(self.resolve(cell, probe))
        return configs
