"""YAML 1.2 to plain values, with the line of each, within limits of size and nesting."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from search_spaces.errors import KeyPath, Origin, SpecError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded

_CORE = "tag:yaml.org,2002:"
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels, or an alias that contains itself"
_LIKE_A_HASH = re.compile(r"\d{2,}e\d{2,}|[2-9]e\d{3,}|\d{4,}e\d|0b[01]{4,}")
_OLD_BOOLEAN = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
# Unquoted text that was almost surely meant as something else.
_LOOKALIKES = {
    re.compile(r"None"): "write null for no value",
    re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?"): "write 0.5 for a number or [0, 5] for a list",
    re.compile(r"[−–][\d.].*|[\d.]+[eE][−–]\d+"): "write the minus sign as a plain -",
    re.compile(r"[“”„‘’].*"): "use straight quotes",
    re.compile(r"(?s)\xa0.*|.*\xa0|.*:\xa0.*"): "replace its no-break spaces with plain ones",
}


def read_file(path: Path, like_wandb: bool = False) -> tuple[Any, Origin]:
    """Return a YAML file's content and the lines of its keys. Raises `SpecError`.

    With `like_wandb`, yes, no, on and off are booleans, as W&B reads them.
    """
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SpecError(f"{path}: a spec may be at most {MAX_BYTES:,} bytes long")
    return read(data, str(path), like_wandb)


def read(text: str | bytes, label: str, like_wandb: bool = False) -> tuple[Any, Origin]:
    """As `read_file`, for text that error messages call `label`."""
    checker = _Checker(label, like_wandb)
    try:
        documents = [n for n in checker.yaml.compose_all(text) if n.tag != _CORE + "null"]
        if len(documents) > 1:
            raise checker.error(documents[1], "a second YAML document; a spec is one")
        if not documents:
            return None, checker.origin
        checker.check(documents[0], ())
        return checker.yaml.constructor.construct_document(documents[0]), checker.origin
    except RecursionError:
        raise SpecError(f"{label}: {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        problem = " ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "YAML is indented with spaces, not tabs"
        elif "flow sequence" in problem and "'{'" in problem:
            problem += "; between [ and ], a word such as ${args} must be quoted"
        elif "\xa0" in (text if isinstance(text, str) else text.decode(errors="replace")):
            problem += "; the file has a no-break space, which YAML does not take for a space"
        raise SpecError(f"{label}:{error.problem_mark.line + 1}: {problem}") from None
    except YAMLError as error:
        problem = str(error).splitlines()[0]
        raise SpecError(f"{label}: {problem}; save the file as UTF-8 text") from None


class _Checker:
    """Walks a document's nodes before ruamel makes values of them, and notes each key's line."""

    def __init__(self, label: str, like_wandb: bool) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.origin = Origin(label)
        self._like_wandb, self._values = like_wandb, 0

    def error(self, node: Node, message: str) -> SpecError:
        return SpecError(f"{self._place(node)}: {message}")

    def _place(self, node: Node) -> str:
        return f"{self.origin.label}:{node.start_mark.line + 1}"

    def check(self, node: Node, path: KeyPath) -> Any:
        """Check a node and all below it. Return its value if it is a scalar."""
        self._values += 1
        if self._values > MAX_VALUES:
            raise self.error(node, f"more than {MAX_VALUES:,} values once aliases are expanded")
        if len(path) > MAX_DEPTH:
            raise self.error(node, _TOO_DEEP)
        if path:
            self.origin.places.setdefault(path, self._place(node))
        kind = str(node.tag).removeprefix(_CORE)
        if kind == "map" and isinstance(node, MappingNode):
            return self._check_mapping(node, path)
        if kind == "seq" and isinstance(node, SequenceNode):
            items = [self.check(item, (*path, index)) for index, item in enumerate(node.value)]
            return self._warn_of_versions(node, items)
        if kind in ("str", "timestamp", "value"):
            is_boolean = _OLD_BOOLEAN.fullmatch(self._text(node)) and _is_plain(node)
            node.tag = _CORE + ("bool" if is_boolean and self._like_wandb else "str")
        elif kind not in ("int", "float", "bool", "null"):
            raise self.error(node, f"the tag {kind} is not allowed in a spec")
        try:
            value = self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.error(node, f"{node.value[:40]!r} is not a valid {kind}") from None
        if kind in ("int", "float"):
            self._check_number(node, value)
        return value

    def _check_number(self, node: Node, value: float) -> None:
        """Hashes, ids and postcodes can look like numbers, and would change if read as such."""
        written = node.value.lower()
        digits = re.sub(r"\D", "", written.partition("e")[0])
        out_of_range = type(value) is float and digits.strip("0") and abs(value) in (0, math.inf)
        problem = f"{node.value:.40} would be the number {value}: quote it if it is text"
        if out_of_range or re.fullmatch(r"[-+]?0[\d_]+(e\d+)?", written):
            raise self.error(node, f"{problem}, or write it as a plain number")
        if _LIKE_A_HASH.fullmatch(written):
            warnings.warn(f"{self._place(node)}: {problem.replace('would be', 'is')}", stacklevel=1)

    def _warn_of_versions(self, node: SequenceNode, items: list[Any]) -> None:
        """Beside text, or after 3.9, the value 3.10 is more likely a version than a number."""
        has_text = any(isinstance(item, str) and item[:1].isdigit() for item in items)
        for child, before, value in zip(node.value, [0, *items], items, strict=False):
            if isinstance(value, float) and re.fullmatch(r"[1-9]\d*\.\d+0", child.value):
                falls = isinstance(before, float) and value < before < int(value) + 1
                if has_text or falls:
                    problem = f"{child.value} is the number {value}: quote it if it is text"
                    warnings.warn(f"{self._place(child)}: {problem}", stacklevel=1)

    def _text(self, node: Node) -> str:
        if not isinstance(node.value, str):
            raise self.error(node, "expected plain text here")
        for pattern, advice in _LOOKALIKES.items():
            if _is_plain(node) and pattern.fullmatch(node.value):
                raise self.error(node, f"{node.value!r} would be text: {advice}, or quote it")
        return node.value

    def _check_mapping(self, node: MappingNode, path: KeyPath) -> None:
        """ruamel would overlook a duplicate key beside a `<<`, and refuse a second `<<`."""
        own: dict[str, tuple[Node, Node]] = {}
        bases: list[Node] = []
        merge = []
        for key_node, value in node.value:
            if (key := self._text(key_node)) in own:
                first = self.origin.place((*path, key))
                raise self.error(key_node, f"duplicate key {key!r}, first given at {first}")
            self.origin.places[(*path, key)] = self._place(key_node)
            self.check(value, (*path, key))
            if key_node.tag == _CORE + "merge":
                bases += value.value if isinstance(value, SequenceNode) else [value]
                merge = [(key_node, SequenceNode(_CORE + "seq", bases, value.start_mark))]
            else:
                key_node.tag, own[key] = _CORE + "str", (key_node, value)
        node.value = [*merge, *own.values()]


def _is_plain(node: Node) -> bool:
    return not getattr(node, "style", None)
