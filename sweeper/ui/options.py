"""The dashboard's options, and keywords written as flags. `sweeper --help` imports this."""

from collections.abc import Mapping
from typing import Annotated, Any

from analysis.options import ReadOptions
from sweeper_common.options import Option

USUAL_PORT = 8642


class UiOptions(ReadOptions, total=False):
    """Where to listen, whether to open a browser, and the `ReadOptions`."""

    port: Annotated[
        int | None, Option(f"The port. Default: {USUAL_PORT}, or else any free one.", minimum=0)
    ]
    browser: Annotated[bool, Option("Do not open a browser.", True)]


def flags(keywords: Mapping[str, Any]) -> list[str]:
    """Return the words of a command line that say what these keywords do."""
    words = []
    for name, value in keywords.items():
        flag = f"--{name.replace('_', '-')}"
        if value is None or isinstance(value, bool):
            words += [flag] if value and name != "quiet" else []
            continue
        texts = list(value) if isinstance(value, list | tuple) else [str(value)]
        if texts and name != "where" and not any("," in text for text in texts):
            texts = [",".join(texts)]
        for text in texts:
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words
