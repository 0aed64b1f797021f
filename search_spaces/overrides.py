"""What `--set`, `--seeds` and the like do to a spec."""

from collections.abc import Mapping
from typing import Any

from search_spaces import stages, variants, zipped
from search_spaces.errors import KeyPath, Origin
from search_spaces.search import Search
from search_spaces.spec import Spec
from search_spaces.variants import VARIANT


def override(spec: Spec, values: Mapping[str, Any], **settings: Any) -> Spec:
    """Return a copy with these parameters (a list is an axis) and keys. Raises `SpecError`."""
    content, origin = (_of_stages if spec.stages else _of_spec)(spec, values, settings)
    return Spec.from_mapping(content, origin, spec.folder)


def _of_stages(
    whole: Spec, values: Mapping[str, Any], settings: dict[str, Any]
) -> tuple[dict[str, Any], Origin]:
    """As `_of_spec`. `seeds` are for the stages that need no other, and `resources` for all."""
    specs, places = whole.stage_specs(), dict(whole.origin.places)
    named = {
        name: {n for _, n, _ in each.assignments()} | ({VARIANT} if each.variants else set())
        for name, each in specs.items()
    }
    contents = {}
    for name, own in stages.deal_out(values, named).items():
        stage, changed = specs[name], dict(settings)
        if stage.needs.keys() & specs.keys():
            changed.pop("seeds", None)
        if "resources" in changed:
            changed["resources"] = stage.resources.model_dump() | changed["resources"]
        content, origin = _of_spec(stage, own, changed)
        contents[name] = {k: v for k, v in content.items() if k not in stages.OF_THE_SWEEP}
        places = {path: at for path, at in places.items() if path[:2] != ("stages", name)}
        places |= {("stages", name, *path): at for path, at in origin.places.items()}
    return dict(whole) | {"stages": contents}, Origin(whole.origin.label, places)


def _of_spec(
    spec: Spec, values: Mapping[str, Any], settings: dict[str, Any]
) -> tuple[dict[str, Any], Origin]:
    """Return the keys with these parameters and settings, and where each was written."""
    content: dict[str, Any] = dict(spec)
    if spec.variants:
        values = _override_variants(spec, content, dict(values))
    values, content["zip"] = zipped.narrowed(spec.grid, spec.zip, values)
    content |= {"params": dict(spec.params), "grid": dict(spec.grid)} | settings
    replaced: dict[KeyPath, str] = {(key,): f"--{key}" for key in settings}
    if content["variants"] != spec.variants:
        replaced[(VARIANT,)] = "--set variant"
    content["derived"] = {n: text for n, text in spec.derived.items() if n not in values}
    for name, value in values.items():
        if name == "trainable":
            path: KeyPath = (name,)
            content[name] = value
        else:
            section, other = ("grid", "params") if type(value) is list else ("params", "grid")
            path = (section, name)
            content[other].pop(name, None)
            content[section][name] = value
        replaced[path] = f"--set {name}"
        if (search := content["search"]) and name in search.space:
            space = {key: extent for key, extent in search.space.items() if key != name}
            content["search"] = search.model_copy(update={"space": space})
        if search and name in search.fidelity:
            content["search"] = _with_full_length(search, name, value)
        # Drop the entries of `include` that give this parameter another value.
        allowed = value if type(value) is list else [value]
        content["include"] = [
            entry for entry in content["include"] if name not in entry or entry[name] in allowed
        ]
    ranges = (each.space for each in (content["search"], *content["variants"].values()))
    if content["search"] and not any(ranges):
        content["search"] = None
    kept = {
        path: place
        for path, place in spec.origin.places.items()
        if path[:1] not in replaced and path[:2] not in replaced
    }
    return content, Origin(spec.origin.label, kept | replaced)


def _with_full_length(search: Search, name: str, value: Any) -> Search:
    """One longer value is the new full length. Any other leaves no room for short runs."""
    shortest = search.fidelity[name][0]
    if type(value) in (int, float) and value > shortest:
        return search.model_copy(update={"fidelity": {name: [shortest, value]}})
    sampler = "tpe" if search.sampler == "gp" else search.sampler
    return search.model_copy(update={"fidelity": {}, "resumes": False, "sampler": sampler})


def _override_variants(
    spec: Spec, content: dict[str, Any], values: dict[str, Any]
) -> dict[str, Any]:
    """Apply `--set` to the variants in `content`, and return the values that all are to get."""
    kept = variants.chosen(spec.variants, values.pop(VARIANT, list(spec.variants)))
    content["variants"] = {name: each.with_values(values) for name, each in kept.items()}
    for key in ("include", "exclude"):
        content[key] = [
            entry | ({VARIANT: [n for n in names if n in kept]} if names else {})
            for entry in content[key]
            if not (names := variants.named_in(entry)) or kept.keys() & names
        ]
    shared = {name for path, name, _ in spec.assignments() if path[0] != "variants"}
    axes = {name for v in spec.variants.values() for name in v.grid | v.space | v.derived}
    return {name: value for name, value in values.items() if name not in axes - shared}
