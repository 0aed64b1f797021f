"""The spec's `stages`, and what each of them `needs`.

A stage takes a spec's keys. This module works on their content, and `Spec` checks each as a spec.
"""

import os
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from search_spaces.errors import KeyPath, Origin
from search_spaces.search import STRICT
from search_spaces.values import Values
from sweeper_common.errors import suggestion

MAX_STAGES = 50
_NAME = re.compile(r"[^\W\d][\w-]{0,59}")
_OF_A_STAGE = ["trainable", "command", "params", "grid", "zip", "derived", "variants", "include"]
_OF_A_STAGE += ["exclude", "search", "needs"]
OF_THE_SWEEP = ("name", "track", "stop_after_failures", "stages", "folder")
_MERGED = ("resources", "directions", "labels", "scores")


class Need(BaseModel):
    """The parents that a stage takes from another stage, or from the sweep in `folder`."""

    model_config = STRICT

    folder: Values[str | None] = None
    stage: str | None = None  # Of that sweep, if it has stages. The default is its last.
    where: Values[dict[str, Any]] = {}  # The values that a parent must have. A list means any.
    all_seeds: bool = False  # A child gets all the runs of a configuration at once.
    fresh_seeds: bool = True  # The children of each seed of the parents get seeds of their own.


def _parse_needs(value: Any) -> Any:
    """Return `needs` as a mapping by name, from any of the forms in which it may be written."""
    found: dict[str, Any] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and "/" in item):
            item = {name_for(os.fspath(item)): {"folder": item}}
        elif isinstance(item, str):
            item = {item: {}}
        if not isinstance(item, Mapping):
            raise ValueError("name a stage, a sweep's folder, or a list of those")
        for name, need in item.items():
            if name in found:
                raise ValueError(f"two are called {name}: write `NAME: {{folder: PATH}}` for one")
            found[name] = {} if need is None else need
    return found


Needs = Annotated[dict[str, Need], BeforeValidator(_parse_needs)]


def name_for(text: str) -> str:
    """Return a name that a stage can have, from a folder's path or a sweep's name."""
    name = re.sub(r"[^\w-]+", "_", text.partition("?")[0].rstrip("/").rpartition("/")[2])[:59]
    return name if _NAME.fullmatch(name) else f"_{name}"


def contents(spec: Mapping[str, Any], origin: Origin) -> dict[str, dict[str, Any]]:
    """Return each stage's keys, with the spec's own settings as defaults. Raises `SpecError`.

    The spec's `seeds` are those of the first stages, and its `decide` is for the last.
    """
    for key in _OF_A_STAGE:
        if spec[key]:
            raise origin.error((key,), f"beside `stages`, {key} goes inside a stage")
    settings = {key: spec[key] for key in spec if key not in (*_OF_A_STAGE, *OF_THE_SWEEP)}
    settings["resources"] = spec["resources"].model_dump(exclude_none=True)
    seeds, metrics, _ = (settings.pop(key) for key in ("seeds", "metrics", "decide"))
    found = {}
    for name, own in spec["stages"].items():
        for key in own.keys() & {*OF_THE_SWEEP}:
            raise origin.error(("stages", name, key), f"{key} is for the whole sweep: move it up")
        content = settings | {key: value for key, value in own.items() if value is not None}
        for key in _MERGED:
            if isinstance(own.get(key), Mapping):
                content[key] = {**settings[key], **own[key]}
        if own.get("command"):
            content.setdefault("metrics", metrics)
        if not own.get("needs"):
            content.setdefault("seeds", seeds)
        found[name] = content | {"name": name}
    return found


def origin_of(name: str, origin: Origin) -> Origin:
    """Return the places of a stage's keys, as if it were a spec of its own."""
    places = origin.places.items()
    own: dict[KeyPath, str] = {p[2:]: at for p, at in places if p[:2] == ("stages", name)}
    shared = {p: at for p, at in places if p[:1] != ("stages",) and p[:1] not in own}
    return Origin(f"{origin.label}, stage {name}", shared | own)


def in_order(needs: Mapping[str, Mapping[str, Need]], origins: Mapping[str, Origin]) -> list[str]:
    """Return the stages as written, but each after those that it needs.

    Raises `SpecError` for a name that is unknown or unusable, and for a cycle.
    """
    order: list[str] = []
    folders: dict[str, tuple[str, str | None]] = {}

    def visit(name: str, path: list[str]) -> None:
        error = origins[name].error
        for other, need in needs[name].items():
            place = ("needs", other)
            if need.folder:
                _check_name(other, origins[name], place)
                source = need.folder, need.stage
                if other in needs or folders.setdefault(other, source) != source:
                    advice = f"write `needs: {{NAME: {{folder: {need.folder}}}}}`"
                    raise error(place, f"the name {other} is taken: {advice}")
            elif need.stage:
                raise error(place, "`stage` chooses a stage of the sweep in `folder`")
            elif other not in needs:
                hint = suggestion(other, needs) if len(needs) > 1 else ""
                raise error(place, f"there is no stage {other!r}{hint} (a folder is ./{other})")
            elif other in path:
                cycle = " needs ".join([*path[path.index(other) :], other])
                raise error(place, f"the stages form a cycle: {cycle}")
            elif other not in order:
                visit(other, [*path, other])
        order.append(name)

    for name in needs:
        _check_name(name, origins[name], ())
        if name not in order:
            visit(name, [name])
    return order


def _check_name(name: str, origin: Origin, place: KeyPath) -> None:
    if not _NAME.fullmatch(name):
        advice = "use up to 60 letters, digits, _ and -, and start with a letter"
        raise origin.error(place, f"{name!r:.80} cannot name a stage: {advice}")


def deal_out(
    values: Mapping[str, Any], named: Mapping[str, Collection[str]]
) -> dict[str, dict[str, Any]]:
    """Return the values of `--set` for each stage, given the parameters that each has `named`.

    `pretrain.width` is for one stage, and `width` for all that name it. Raises `SpecError`.
    """
    dealt: dict[str, dict[str, Any]] = {stage: {} for stage in named}
    for name, value in values.items():
        first, _, rest = name.partition(".")
        if first in named and rest:
            dealt[first][rest] = value
            continue
        takers = [stage for stage in named if name in named[stage] or len(named) == 1]
        if not takers:
            problem = f"no stage names {name}: say which is meant, as in {[*named][-1]}.{name}"
            raise Origin(f"--set {name}").error((), problem)
        for stage in takers:
            dealt[stage][name] = value
    return dealt
