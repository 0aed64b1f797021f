"""The analysis commands that the page shows: each one's command line, its result, and its file."""

import io
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

import analysis
from analysis.inference.results import About
from analysis.output.layout import lay_out
from analysis.text import is_null, label
from sweeper.ui.options import flags
from sweeper.ui.sources import Sources
from sweeper_common.errors import InputError

Json = dict[str, Any]
MOST_ROWS = 500  # Of a table on the page. Its download has all.
_FUNCTIONS = {
    "summary": "summarize",
    "best": "winners",
    **{name: name for name in ("compare", "effects", "runs", "verdict", "report")},
    **{
        f"plot {kind}": f"plot_{kind}"
        for kind in ("curves", "effects", "importances", "parameter", "search", "seeds", "verdicts")
    },
}
_OF_ONE_FOLDER = ("best", "plot search", "plot importances")
_TABLES = {"csv": "csv", "tex": "latex", "md": "markdown"}
_FIGURES = ("pdf", "svg", "png")
_NAMES = ("where", "by", "over", "panels", "within", "minimize", "maximize", "metric", "stage")
_TEXTS = ("x", "baseline", "select_on", "log", "xlim", "ylim", "interval")
_KINDS: dict[str, Any] = dict.fromkeys(_NAMES, list | str) | dict.fromkeys(_TEXTS, str)
_KINDS |= {"smooth": int | float, "each_run": bool}


@dataclass(frozen=True)
class Command:
    """`sweeper NAME` on the sources. Raises `InputError` unless the page has a use for it."""

    sources: Sources
    name: str
    arguments: Json

    def __post_init__(self) -> None:
        if self.name not in _FUNCTIONS or not isinstance(self.arguments, dict):
            raise InputError(f"the dashboard has no command {self.name}")
        for name, value in self.arguments.items():
            is_text = not isinstance(value, list) or all(isinstance(v, str) for v in value)
            if not (isinstance(value, _KINDS.get(name, ())) and is_text):
                raise InputError(f"the dashboard takes no {name} of {value!r:.100}")

    def line(self) -> str:
        """Return what to type for the same result."""
        words = ["sweeper", *self.name.split(), *self.sources.locations]
        reads = self.name not in (*_OF_ONE_FOLDER, "plot verdicts")
        words += flags({**self.arguments, **(self.sources.options if reads else {})})
        if self.name.startswith("plot "):
            words += ["--out", f"{self.name.split()[1]}.pdf"]
        return shlex.join(words)

    def run(self, **more: Any) -> Any:
        """Return the function's table or figure. Raises `InputError` as it does."""
        function: Callable[..., Any] = getattr(analysis, _FUNCTIONS[self.name])
        if self.name == "report":  # It writes a file. The page shows only its findings.
            raise InputError("the dashboard writes no report")
        if self.name in _OF_ONE_FOLDER:
            return function(self.sources.locations[0], **self.arguments, **more)
        if self.name == "plot curves":
            more |= self.sources.options if self.sources.are_sweeps else {}
            return function(self.sources.steps(), **self.arguments, **more)
        return function(self.sources.runs(), **self.arguments, **more)

    def shown(self) -> Json:
        """Return the result for the page."""
        if not self.name.startswith("plot "):
            return table_of(self.run())
        from sweeper.ui.charts import chart_of  # The first view does without matplotlib.

        more = {"worn": self.sources.worn} if self.name == "plot curves" else {}
        return chart_of(self.run(caption=False, **more))

    def file(self, suffix: str) -> bytes:
        """Return what the command writes to a file with this suffix."""
        if suffix not in (_FIGURES if self.name.startswith("plot ") else _TABLES):
            raise InputError(f"{self.name} gives no .{suffix} file")
        if suffix in _TABLES:
            text = analysis.render(self.run(), _TABLES[suffix], label=f"tab:{self.name}")
            return f"{text}\n".encode()
        self.run().savefig(image := io.BytesIO(), format=suffix)
        return image.getvalue()


def table_of(frame: pd.DataFrame) -> Json:
    """Return a result's texts, as `render` rounds them."""
    layout, about = lay_out(frame[:MOST_ROWS]), About.of(frame)
    keys = {name: exact(frame[name][:MOST_ROWS]) for name in about.keys or () if name in frame}
    return {
        "header": [heading.text for heading in layout.header[-1]],
        "numeric": layout.numeric,
        "rows": layout.body,
        "more": len(frame) - len(layout.body),
        "caption": layout.caption,
        "conclusion": list(about.conclusion),
        "keys": keys,
    }


def exact(values: Iterable[Any]) -> list[str]:
    """Return each value as `--where` names it."""
    return ["null" if is_null(value) else label(value) for value in values]
