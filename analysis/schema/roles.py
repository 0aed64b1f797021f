"""The parameters and metrics of a table of runs."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.errors import AnalysisError, listing
from analysis.schema.columns import declaration, holds_numbers
from analysis.schema.guessing import UNCLEAR, guess_roles
from sweeper_common.curves import is_counter

DEFAULT_METRICS = 4


@dataclass(frozen=True)
class Schema:
    """Which columns are parameters and which are metrics."""

    parameters: list[str]
    metrics: list[str]
    headline: list[str]
    chosen: list[str]  # The parameters that a selection chose. They are always shown.
    declared: bool
    paired: bool = True  # False if some runs have no seed, but a placeholder of their own.

    @classmethod
    def of(
        cls, frame: pd.DataFrame, keys: Sequence[str] = (), metrics: Sequence[str] = ()
    ) -> "Schema":
        """Return the roles that the frame declares, or else those that its columns suggest.

        `keys` and `metrics` are the columns that the user has treated as such. Raises
        `AnalysisError` if nothing settles a column's role.
        """
        declared = declaration(frame)
        if roles := declared.get("roles"):
            roles = roles | {"trainable": "parameter"}
        else:
            roles = reported_roles(frame)
            treated = dict.fromkeys(keys, "parameter") | dict.fromkeys(metrics, "metric")
            if roles is None or any(roles.get(c, role) != role for c, role in treated.items()):
                roles = guess_roles(frame, keys, metrics)
        if unclear := [name for name in frame if roles.get(name) == UNCLEAR]:
            names = shlex.quote(",".join(unclear))
            raise AnalysisError(
                f"nothing shows whether {listing(unclear, 4)} was set or logged. If it was set, "
                f"runs that differ in it are not repeats: say --as-parameter {names}. Otherwise "
                f"say --as-metric {names}"
            )
        numbers = [c for c in frame if roles.get(c) == "metric" and holds_numbers(frame[c])]
        headline = [c for c in declared.get("headline", ()) if c in numbers]
        results = [c for c in numbers if not is_counter(c)]
        return cls(
            parameters=[c for c in frame if roles.get(c) == "parameter"],
            metrics=numbers,
            headline=headline or (results or numbers)[:DEFAULT_METRICS],
            chosen=[c for c in declared.get("chosen", ()) if c in frame],
            declared=bool(declared.get("roles")),
            paired=not declared.get("unpaired"),
        )

    @property
    def roles(self) -> dict[str, str]:
        """The roles as a frame declares them."""
        return dict.fromkeys(self.metrics, "metric") | dict.fromkeys(self.parameters, "parameter")


def reported_roles(frame: pd.DataFrame) -> dict[str, str] | None:
    """Return the roles that were guessed earlier, or None if the columns have changed since."""
    guessed = declaration(frame).get("guessed")
    return guessed if guessed and set(guessed) == set(frame.columns) - {"seed"} else None
