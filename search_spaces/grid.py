"""From a spec to its distinct configurations."""

import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from pydantic import ValidationError

from search_spaces import derived, zipped
from search_spaces.errors import KeyPath, SpecError
from search_spaces.identity import config_key, exact, same
from search_spaces.spec import Spec
from search_spaces.values import unusable
from search_spaces.variants import VARIANT, named_in
from sweeper_common.errors import InputError, suggestion


class Schema(Protocol):
    """What a trainable says about its parameters."""

    @property
    def parameters(self) -> Collection[str] | None:
        """Their names, or None if it takes anything."""

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each parameter that has one."""

    def resolve(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the checked values that apply. Raises pydantic's `ValidationError`."""


class Configuration(NamedTuple):
    """A trainable with all its values. `key` is the text from which run ids are made."""

    trainable: str
    params: dict[str, Any]
    key: str
    tuned: tuple[str, ...] = ()  # the parameters that a search has yet to choose
    variant: str | None = None


def expand(
    spec: Spec, schemas: Mapping[str, Schema], may_be_unused: Collection[str] = ()
) -> list[Configuration]:
    """Return each variant's grid without `exclude`, and then its entries of `include`.

    With a search, these are its cells. Trainables must be given by their names. Raises `SpecError`
    for a value that a trainable refuses, or a parameter that applies to no configuration.
    """
    _check_names(spec, schemas, may_be_unused)
    found: dict[str, Configuration] = {}
    applied: dict[str | None, set[str]] = {}
    matched: set[int] = set()
    for variant, part in spec.parts().items():
        before, twin, names = len(found), None, applied.setdefault(variant, {"trainable"})
        for config in _configurations(part, schemas, names, matched):
            key = config.key
            if part.search:
                key += part.search.definition(config.tuned)
            # Values such as 1 and 1.0 share a key, and are two configurations all the same.
            if key in found and exact(found[key].params) != exact(config.params):
                key += exact(config.params)
            twin = found.setdefault(key, config)
        _check_applied(spec, names | {*may_be_unused}, ("variants", variant or ""))
        if twin and len(found) == before:
            problem = f"{variant} would run exactly what {twin.variant} does"
            if not (may_be_unused or spec.origin.is_overridden):  # As in a resume, or with --set.
                advice = "check its values against the defaults"
                raise spec.origin.error(("variants", str(variant)), f"{problem}: {advice}")
            warnings.warn(f"{problem}, and is left out", stacklevel=2)
        if part.search:
            matched |= {i for i, rule in enumerate(spec.exclude) if rule.keys() & _open(part)}
    _check_applied(spec, set(may_be_unused).union(*applied.values()), ())
    for index in set(range(len(spec.exclude))) - matched:
        line = spec.origin.place(("exclude", index))
        warnings.warn(f"{line}: exclude {spec.exclude[index]} matches nothing", stacklevel=2)
    if not found:
        raise spec.origin.error(("exclude",), "every configuration is excluded")
    return list(found.values())


def resolve(spec: Spec, trainable: str, schema: Schema, given: dict[str, Any]) -> dict[str, Any]:
    """Return the checked parameters of a run of one of `Spec.parts`, with those that it derives.

    Raises pydantic's `ValidationError`, or `SpecError` if a formula has no value.
    """
    for name, formula in spec.derived.items():
        known = {VARIANT: spec.variant} if spec.variant else {}
        known |= schema.defaults | given | {"trainable": trainable}
        later = list(spec.derived)[list(spec.derived).index(name) + 1 :]
        try:
            value = derived.evaluate(
                formula, {n: known[n] for n in known if n not in [name, *later]}
            )
            if problem := unusable(value):
                raise ValueError(problem)
        except ValueError as error:
            where = f" in {spec.variant}" if spec.variant else ""
            problem = f"{name} = {formula} fails{where} for {given!r:.200}: {error}"
            raise spec.origin.error(("derived", name), problem) from None
        given = given | {name: value}
    return schema.resolve(given)


def is_excluded(spec: Spec, config: Configuration) -> bool:
    """Tell whether a rule on tuned values excludes a proposal in one of `Spec.parts`."""
    hits = _matches(spec, config.trainable, config.params)
    return any(spec.exclude[index].keys() & _open(spec) for index in hits)


def _open(spec: Spec) -> set[str]:
    """Return the parameters whose values may be open until a search proposes some."""
    return {*spec.search.space, *spec.derived} if spec.search else set()


def _configurations(
    spec: Spec, schemas: Mapping[str, Schema], applied: set[str], matched: set[int]
) -> Iterator[Configuration]:
    """Yield one variant's configurations. Note the parameters that apply, and the rules that do."""
    space = spec.search.space if spec.search else {}
    probes = spec.search.probes() if spec.search else []
    variant = spec.variant
    for trainable, given, included in _candidates(spec):
        schema, has_rules = schemas[trainable], bool(spec.exclude) and included is None
        try:
            params = (
                _resolve_cell(spec, trainable, schema, given, probes, applied)
                if space
                else resolve(spec, trainable, schema, given)
            )
        except (ValidationError, SpecError) as error:
            if has_rules and (hits := _matches(spec, trainable, schema.defaults | given)):
                matched.update(hits)  # An invalid combination is fine if it is excluded.
                continue
            if isinstance(error, SpecError):
                raise
            raise _explain(spec, error, trainable, given, included) from None
        except InputError as error:
            raise spec.origin.error(("params",), str(error)) from None
        for name, value in given.items():
            if type(value) is bool and type(params.get(name)) in (int, float):
                place = _place_of(spec, name, value, included)
                raise spec.origin.error(place, f"{name} is {value}: {trainable} needs a number")
        applied.update(params)
        if tuned := tuple(name for name in space if name in params):
            params = {name: value for name, value in params.items() if name not in space}
        if has_rules and (hits := _matches(spec, trainable, params)):
            matched.update(hits)
            continue
        key = config_key(trainable, params, schema.defaults)
        yield Configuration(trainable, params, key, tuned, variant)


def _check_applied(spec: Spec, applied: set[str], under: KeyPath) -> None:
    for path, name, _ in spec.assignments():
        if path[: len(under)] == under and path[0] != "exclude" and name not in applied:
            whose = f"the configurations of {under[1]}" if under else "these configurations"
            raise spec.origin.error(path, f"{name} applies to none of {whose}")


def _resolve_cell(
    spec: Spec,
    trainable: str,
    schema: Schema,
    given: dict[str, Any],
    probes: list[dict[str, Any]],
    applied: set[str],
) -> dict[str, Any]:
    """Return the parameters that apply at any of the probes. Each probe must be valid."""
    resolved, errors = [], []
    for probe in probes:
        try:
            resolved.append(resolve(spec, trainable, schema, given | probe))
        except ValidationError as error:
            place = error.errors()[0]["loc"]
            if place and {place[0], ".".join(map(str, place))} & probe.keys():
                raise _explain(spec, error, trainable, given | probe, None) from None
            errors.append(error)
    if not resolved:
        raise errors[0]
    params = {name: value for point in resolved for name, value in point.items()}
    applied.update(params)
    # A value that follows from a tuned one is no part of the cell.
    moving = {n for point in resolved for n, value in point.items() if not same(value, params[n])}
    # One that the spec gives stays as given, whatever a `Config` makes of it at some probe.
    kept = {n: value for n, value in params.items() if n not in moving or n in probes[0]}
    return kept | {n: given[n] for n in params if n in moving and n in given}


def _candidates(spec: Spec) -> Iterator[tuple[str, dict[str, Any], int | None]]:
    """Each trainable with its given values, and its index in `include` if it comes from there."""
    for trainable in spec.trainable:
        for point in zipped.points(spec.grid, spec.zip):
            yield trainable, spec.params | point, None
    fixed = spec.params | {name: axis[0] for name, axis in spec.grid.items() if len(axis) == 1}
    for index, entry in enumerate(spec.include):
        given = fixed | entry
        if spec.variant and given.pop(VARIANT, None) and spec.variant not in named_in(entry):
            continue
        for trainable in [given.pop("trainable")] if "trainable" in entry else spec.trainable:
            yield trainable, given, index


def _matches(spec: Spec, trainable: str, params: dict[str, Any]) -> list[int]:
    values = params | {"trainable": trainable} | ({VARIANT: spec.variant} if spec.variant else {})

    def holds(name: str, wanted: Any) -> bool:
        options = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        return name in values and any(same(values[name], option) for option in options)

    return [i for i, rule in enumerate(spec.exclude) if all(itertools.starmap(holds, rule.items()))]


def _check_names(spec: Spec, schemas: Mapping[str, Schema], unused: Collection[str]) -> None:
    known = dict.fromkeys(name for s in schemas.values() for name in s.parameters or ())
    assignments = spec.assignments()
    if any(schema.parameters is None for schema in schemas.values()):
        known |= dict.fromkeys(name for path, name, _ in assignments if path[0] != "exclude")
    for path, name, _ in assignments:
        if not {name, name.partition(".")[0]} & known.keys() and name not in {*unused, "trainable"}:
            owners = " or ".join(schemas)
            message = f"{name!r} is not a parameter of {owners}{suggestion(name, known)}"
            raise spec.origin.error(path, message)


def _place_of(spec: Spec, name: str, value: Any, included: int | None) -> KeyPath:
    if included is not None and name in spec.include[included]:
        return ("include", included, name)
    if spec.search and name in spec.search.space:
        return ("search", "space", name)
    if name in spec.grid:
        return ("grid", name, [same(value, v) for v in spec.grid[name]].index(True))
    return ("params", name)


def _explain(
    spec: Spec, error: ValidationError, trainable: str, given: dict[str, Any], included: int | None
) -> SpecError:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    name = str(first["loc"][0]) if first["loc"] else next((n for n in given if n in problem), "")
    if (dotted := ".".join(map(str, first["loc"]))) in given:
        name = dotted
    if name in spec.derived:
        problem = f"{name} = {spec.derived[name]} gives {first['input']!r}: {problem.lower()}"
        return spec.origin.error(("derived", name), problem)
    if name not in given:
        return spec.origin.error(("trainable",), f"{trainable}: {name} {problem.lower()}")
    if first["type"] == "literal_error":
        expected = first.get("ctx", {})["expected"].replace(" or ", ", ").split(", ")
        problem = f"not one of {trainable}'s options"
        problem += suggestion(given[name], [option.strip("'") for option in expected])
    if first["loc"]:
        problem = f"{name} is {given[name]!r}: {problem[0].lower()}{problem[1:]}"
    return spec.origin.error(_place_of(spec, name, given[name], included), problem)
