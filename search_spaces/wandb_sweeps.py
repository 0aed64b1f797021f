"""Read a Weights & Biases sweep file as a spec."""

import math
import random
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from search_spaces.errors import KeyPath, Origin
from search_spaces.identity import exact
from search_spaces.search import MAX_BUDGET
from sweeper_common.errors import suggestion

DEFAULT_RUNS = 20  # W&B goes on until it is stopped.
_OWN_KEYS = ("program", "command", "method", "metric", "parameters", "run_cap", "early_terminate")
_ABOUT_THE_SERVER = ("project", "entity", "description")
_REPLACED = ("trainable", "params", "grid", "zip", "search", "seed_argument")
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
# W&B replaces only its own names. Any other is for the script, as Hydra's ${now:…} is.
_FOR_THE_SCRIPT = re.compile(r"\$\{(?!args|envvar:|(run_dir|run_id|seed|project_dir)\})")
_SAMPLERS = {"grid": None, "random": "random", "bayes": "tpe"}
_RANGES = ("int_uniform", "uniform", "log_uniform", "log_uniform_values")
_STEPPED = ("q_uniform", "q_log_uniform", "q_log_uniform_values")


def is_sweep_file(content: Any) -> bool:
    """Tell whether a spec's content is written for W&B."""
    return (
        isinstance(content, Mapping)
        and "trainable" not in content
        and ("program" in content or ("parameters" in content and "method" in content))
    )


def convert(
    content: Mapping[str, Any], origin: Origin, spec_keys: Collection[str]
) -> tuple[dict[str, Any], Origin]:
    """Return the same sweep in a spec's keys, and an origin that points into W&B's file.

    Of `spec_keys`, those that W&B has no word for may stand in the file too. Raises `SpecError`,
    which names the key, for anything that cannot be honoured.
    """
    return _Importer(content, origin).convert([k for k in spec_keys if k not in _REPLACED])


class _Importer:
    def __init__(self, content: Mapping[str, Any], origin: Origin) -> None:
        self._content, self._error, self._place = content, origin.error, origin.place
        self._origin = Origin(origin.label, dict(origin.places))
        self._fixed: dict[str, Any] = {}
        self._extents: dict[str, dict[str, Any]] = {}  # As in a search's `space`.

    def convert(self, ours: list[str]) -> tuple[dict[str, Any], Origin]:
        content = self._content
        self._section(content, (), [*_OWN_KEYS, *_ABOUT_THE_SERVER, *ours, "allow_test"])
        if (method := content.get("method")) not in list(_SAMPLERS):
            raise self._error(("method",), f"method is {method!r}{suggestion(method, _SAMPLERS)}")
        spec: dict[str, Any] = {"argument_style": "wandb"}
        spec |= {key: content[key] for key in ours if key in content}
        spec["command"] = self._command()
        for name, path, parameter in self._leaves(content.get("parameters"), ("parameters",), ""):
            self._read_parameter(name, path, parameter)
        spec |= self._seeds()
        goal = self._goal()
        directions = {metric: direction[:3] for direction, metric in goal.items()}
        if isinstance(given := spec.get("directions") or {}, Mapping):
            spec["directions"] = directions | dict(given)
        if method == "grid" or not self._extents:
            spec |= self._grid()
        elif goal:
            spec["search"] = self._search(goal, spec["seed_argument"] is not None)
        elif method == "random" and not content.get("early_terminate"):
            spec |= self._random_points()
        else:
            raise self._error(("method",), "this sweep needs a `metric` to aim at")
        return spec | {"params": self._fixed}, self._origin

    def _section(self, value: Any, path: KeyPath, known: Collection[str]) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            example = next(iter(known))
            raise self._error(path, f"{path[-1]} must be a mapping, with keys such as {example}")
        for key in value:
            if key not in known:
                name = ".".join(map(str, (*path, key)))
                raise self._error((*path, key), f"{name} is not supported{suggestion(key, known)}")
        return value

    def _command(self) -> list[Any]:
        words = self._content.get("command") or _DEFAULT_COMMAND
        if not isinstance(words, list):
            raise self._error(("command",), "in a W&B sweep file, command is a list of words")
        program = self._content.get("program")
        if "${program}" in words and not isinstance(program, str):
            raise self._error(("program",), "name the script to run with the key 'program'")
        self._origin.places.setdefault(("command",), self._place(("program",)))
        meanings = {"${env}": "env", "${interpreter}": "python", "${program}": program}
        words = [meanings.get(word, word) if isinstance(word, str) else word for word in words]
        words = [_FOR_THE_SCRIPT.sub("$${", w) if isinstance(w, str) else w for w in words]
        words = words[1:] if words[0] == "env" else words
        if not any(str(word).startswith("${args") for word in words):  # It reads wandb.config.
            words = ["WANDB_SWEEP_PARAM_PATH=${wandb_config_file}", *words]
        return ["env", *words] if re.match(r"\w+=|-", str(words[0])) else words

    def _leaves(self, group: Any, path: KeyPath, prefix: str) -> Iterator[tuple[str, KeyPath, Any]]:
        if not isinstance(group, Mapping) or not group:
            raise self._error(path, "parameters must map each name to its value, values or range")
        for key, parameter in group.items():
            if isinstance(parameter, Mapping) and "parameters" in parameter:
                self._section(parameter, (*path, key), ["parameters"])
                if not prefix:  # The dotted names fill this in, so `wandb.config` is nested too.
                    self._fixed[key] = {}
                inner = (*path, key, "parameters")
                yield from self._leaves(parameter["parameters"], inner, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", (*path, key), parameter

    def _read_parameter(self, name: str, path: KeyPath, given: Any) -> None:
        for section in (("params",), ("grid",), ("search", "space")):
            self._origin.places[(*section, name)] = self._place(path)
        kind = given.get("distribution") if isinstance(given, Mapping) else None
        if kind not in (None, "constant", "categorical", *_RANGES, *_STEPPED):
            problem = f"the distribution {kind} of {name} is not supported; choose from "
            raise self._error((*path, "distribution"), problem + ", ".join(_RANGES + _STEPPED))
        self._section(given, path, ["values", "value", "min", "max", "q", "distribution"])
        if "value" in given and kind in (None, "constant"):
            self._section(given, path, ["value", "distribution"])
            self._fixed[name] = given["value"]
        elif "values" in given and kind in (None, "categorical"):
            self._section(given, path, ["values", "distribution"])
            if not isinstance(given["values"], list) or not given["values"]:
                raise self._error(path, f"the values of {name} must be a list")
            self._extents[name] = {"choice": given["values"]}
        else:
            self._extents[name] = self._range(name, path, given, kind)

    def _range(self, name: str, path: KeyPath, given: Any, kind: str | None) -> dict[str, Any]:
        low, high, step = given.get("min"), given.get("max"), given.get("q", 1)
        numbers = all(type(n) in (int, float) and math.isfinite(n) for n in (low, high, step))
        if not numbers or low >= high or step <= 0 or kind in ("constant", "categorical"):
            raise self._error(path, f"{name} needs a value, values, or a min below a max")
        kind = kind or ("int_uniform" if type(low) is type(high) is int else "uniform")
        if "q" in given and kind not in _STEPPED:
            raise self._error((*path, "q"), f"q needs one of {', '.join(_STEPPED)}")
        if kind.endswith("log_uniform"):  # Its ends are exponents.
            low, high = math.exp(min(low, 700)), math.exp(min(high, 700))
        if "log" in kind and low <= 0:
            raise self._error(path, f"the range of {name} is logarithmic, so it must be above 0")
        if kind == "int_uniform":
            return {"int": [math.ceil(low), math.floor(high)]}
        if kind not in _STEPPED:
            return {"log_uniform" if "log" in kind else "uniform": [low, high]}
        # W&B rounds to multiples of q, which are integers if q is one.
        ends = [round(round(end / step) * step, 12) for end in (low, high)]
        if "log" in kind:
            scale = "log_int" if type(step) is int else "log_uniform"
            return {scale: [ends[0] or step, ends[1]], "step": step}
        return {"int" if type(step) is int else "uniform": ends, "step": step}

    def _seeds(self) -> dict[str, Any]:
        """A parameter called seed gives the seeds. Without one, the script is passed none."""
        if "seed" in self._fixed:
            self._extents["seed"] = {"choice": [self._fixed.pop("seed")]}
        if "seed" not in self._extents:
            return {"seed_argument": None}
        if "seeds" in self._content:
            raise self._error(("seeds",), "give seeds or the parameter seed, not both")
        self._origin.places[("seeds",)] = self._place(("parameters", "seed"))
        return {"seeds": self._listed("seed", self._extents.pop("seed")), "seed_argument": "seed"}

    def _listed(self, name: str, extent: dict[str, Any]) -> list[Any]:
        if "choice" in extent:
            return list(extent["choice"])
        ends, step = extent.get("int") or extent.get("uniform"), extent.get("step", 1)
        is_stepped = "int" in extent or "step" in extent
        if ends and is_stepped and (count := round((ends[1] - ends[0]) / step) + 1) <= 10_000:
            return [round(ends[0] + index * step, 12) for index in range(count)]
        problem = f"{name} is a range with too many values: list them"
        raise self._origin.error(("grid", name), problem)

    def _goal(self) -> dict[str, str]:
        if self._content.get("metric") is None:
            return {}
        metric = self._section(self._content["metric"], ("metric",), ["name", "goal"])
        goal = metric.get("goal", "minimize")
        if goal not in ("minimize", "maximize") or not isinstance(metric.get("name"), str):
            raise self._error(("metric",), "metric needs a name, and minimize or maximize as goal")
        self._origin.places[("search",)] = self._place(("metric",))
        return {goal: metric["name"]}

    def _grid(self) -> dict[str, Any]:
        grid = {name: self._listed(name, extent) for name, extent in self._extents.items()}
        if self._content.get("early_terminate"):
            raise self._error(("early_terminate",), "early_terminate is not supported in a grid")
        if "run_cap" in self._content and self._run_cap() < math.prod(map(len, grid.values())):
            raise self._error(("run_cap",), "run_cap is not supported below the size of the grid")
        return {"grid": grid}

    def _run_cap(self) -> int:
        cap = self._content.get("run_cap", DEFAULT_RUNS)
        if type(cap) is not int or not 1 <= cap <= MAX_BUDGET:
            raise self._error(("run_cap",), f"run_cap must be from 1 to {MAX_BUDGET:,}")
        return cap

    def _search(self, goal: dict[str, str], takes_seed: bool) -> dict[str, Any]:
        search: dict[str, Any] = goal | {"space": self._extents}
        search |= {"budget": self._run_cap(), "sampler": _SAMPLERS[self._content["method"]]}
        search["allow_test"] = self._content.get("allow_test", False)
        if not takes_seed:  # More runs of the winner might only be copies of the first.
            search["confirm_seeds"] = 1
        if stopping := self._content.get("early_terminate"):
            search["prune"] = self._prune(stopping, ("early_terminate",))
        return search

    def _prune(self, given: Any, path: KeyPath) -> dict[str, Any]:
        given = self._section(given, path, ["type", "min_iter", "max_iter", "s", "eta"])
        if given.get("type") != "hyperband":
            raise self._error((*path, "type"), "only the type hyperband is supported")
        self._origin.places[("search", "prune")] = self._place(path)
        eta, last, halvings = given.get("eta", 3), given.get("max_iter"), given.get("s")
        if "min_iter" in given:
            return {"grace": given["min_iter"], "factor": eta}
        if not all(type(n) is int and n > 0 for n in (eta, last, halvings)):
            raise self._error(path, "early_terminate needs min_iter, or max_iter and s")
        return {"grace": max(1, last // eta ** min(halvings, 64)), "factor": eta}

    def _random_points(self) -> dict[str, Any]:
        """With nothing to aim at, the draws become axes that move together."""
        generator = random.Random(0)
        points: dict[str, list[Any]] = {}
        for _ in range(20 * self._run_cap()):
            if len(points) < self._run_cap():
                point = [_draw(extent, generator) for extent in self._extents.values()]
                points[exact(point)] = point
        axes = zip(self._extents, zip(*points.values(), strict=True), strict=True)
        grid = {name: list(axis) for name, axis in axes}
        return {"grid": grid, "zip": [list(grid)] if len(grid) > 1 else []}


def _draw(extent: dict[str, Any], generator: random.Random) -> Any:
    (kind, values), *_ = extent.items()
    share = generator.random()  # Only this method gives the same numbers in every Python.
    if kind == "choice":
        return values[int(share * len(values))]
    (low, high), step = values, extent.get("step", 1 if kind == "int" else None)
    if kind.startswith("log"):
        value = low * (high / low) ** share
    else:
        value = low + share * (high - low + (step or 0)) - (step or 0) / 2
    if step:
        return round(low + round((value - low) / step) * step, 12)
    return min(high, max(low, float(f"{value:.6g}")))
