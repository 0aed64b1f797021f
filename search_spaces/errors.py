"""Mistakes in a spec, told with their place and the nearest valid name."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

KeyPath = tuple[str | int, ...]


class SpecError(ValueError):
    """The spec asks for something impossible or ambiguous."""


@dataclass(frozen=True)
class Origin:
    """Where a spec came from. `places` maps key paths to "file:line" or to a flag."""

    label: str = "spec"
    places: dict[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, self.label)

    def error(self, path: KeyPath, message: str) -> SpecError:
        return SpecError(f"{self.place(path)}: {message}")


def suggestion(wrong: Any, valid: Iterable[Any]) -> str:
    """The end of a message: the nearest valid name, or else all of them."""
    names = {str(name).lower(): str(name) for name in valid}
    nearest = difflib.get_close_matches(str(wrong).lower(), names, n=1, cutoff=0.6)
    if nearest:
        return f"; did you mean {names[nearest[0]]!r}?"
    return f"; choose from {', '.join(list(names.values())[:40])}" if names else ""
