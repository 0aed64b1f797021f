"""What a command's words and scripts show before any run: its files, and its options' defaults.

What a run really opens is seen only when it runs.
"""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

SUFFIXES = (".py", ".sh", ".bash", ".R", ".jl", ".js")
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|sh|bash)\b|-m\s+[\w.]+")
_DECLARES_OPTION = re.compile(r"add_argument|add_option|[oO]ption|DEFINE_bool(ean)?")
# These libraries make options of a dataclass's fields or a function's parameters.
_READS_SIGNATURES = re.compile(
    rb"\b(tyro|typer|fire|simple_parsing|jsonargparse|draccus|pyrallis|HfArgumentParser)\b"
)


def existing_files(words: Sequence[str], folder: Path) -> list[Path]:
    """Return the files that words such as `a.json` or `--config=a.json` name from `folder`."""
    values = (os.path.expanduser(re.sub(r"^[-+\w.]+=", "", word)) for word in words if word)
    files = [Path(v) for v in values if "\0" not in v and os.path.isfile(folder / v)]
    return [file for file in dict.fromkeys(files) if not _is_installed(folder / file)]


def scripts_of(words: Sequence[str]) -> list[Path]:
    """Return the scripts that a command seems to start, from which its needs can be guessed."""
    found = [file for file in existing_files(words, Path()) if _is_script(file)]
    texts = [" ".join(words), *(file.read_text("latin1") for file in found if file.suffix != ".py")]
    for name in _SCRIPT.findall("\n".join(texts)):
        paths = [name, *(f"{script.parent}/{name}" for script in found)]
        if name.startswith("-m"):
            module, ends = name.split()[-1].replace(".", "/"), (".py", "/__main__.py")
            paths = [root + module + end for root in ("", "src/") for end in ends]
        found += existing_files(paths, Path())[:1]
    return list(dict.fromkeys(Path(os.path.normpath(file)) for file in found))


def _is_script(file: Path) -> bool:
    if file.suffix in SUFFIXES:
        return True
    with file.open("rb") as stream:
        return stream.read(2) == b"#!"


def _is_installed(file: Path) -> bool:
    """An interpreter or a launcher belongs to the environment, and not to the project."""
    above, marks = file.parent.parent, ("pyvenv.cfg", "conda-meta", "lib")
    return file.parent.name == "bin" and any((above / mark).exists() for mark in marks)


def is_on_by_default(name: str, sources: Iterable[bytes]) -> bool | None:
    """Tell whether the option `--name` is true when it is left out. None if that cannot be seen."""
    sources, name = list(sources), name.replace("-", "_")
    word = re.compile(b"[-_]".join(map(re.escape, name.rpartition(".")[2].encode().split(b"_"))))
    nodes: list[ast.AST] = []
    for source in filter(word.search, sources):
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            nodes += ast.walk(ast.parse(source))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    set_later = [
        _boolean(keyword.value)
        for call in calls
        for keyword in call.keywords
        if _called(call) == "set_defaults" and keyword.arg == name
    ]
    defaults = set(set_later or [_default(call) for call in calls if _declares(call, name)])
    if not defaults and any(map(_READS_SIGNATURES.search, sources)):
        defaults = set(_signature_defaults(nodes, name.rpartition(".")[2]))
    return defaults.pop() if len(defaults) == 1 else None


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _declares(call: ast.Call, name: str) -> bool:
    """Click writes both spellings in one text, as `--flag/--no-flag`."""
    texts = [str(word.value) for word in call.args if isinstance(word, ast.Constant)]
    names = [text.partition("/")[0].strip("- ").replace("-", "_") for text in texts]
    return name in names and bool(_DECLARES_OPTION.fullmatch(_called(call)))


def _default(call: ast.Call) -> bool | None:
    """Return the default of an option, or of a dataclass's `field`."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if "action" in keywords and "store_false" in ast.unparse(keywords["action"]):
        return False  # Giving the option changes its value, whatever the script calls that value.
    if "default" in keywords:
        return _boolean(keywords["default"])
    return any(_boolean(word) for word in call.args)


def _signature_defaults(nodes: list[ast.AST], name: str) -> Iterator[bool | None]:
    pairs: list[tuple[str, ast.expr | None]] = []
    for node in nodes:
        if isinstance(node, ast.AnnAssign):
            pairs.append((ast.unparse(node.target), node.value))
        elif isinstance(node, ast.arguments):
            given = zip(reversed(node.args), reversed(node.defaults), strict=False)
            keyword_only = zip(node.kwonlyargs, node.kw_defaults, strict=True)
            pairs += [(parameter.arg, value) for parameter, value in [*given, *keyword_only]]
    for found, value in pairs:
        if found == name and value:
            yield _default(value) if isinstance(value, ast.Call) else _boolean(value)


def _boolean(node: ast.expr) -> bool | None:
    values = {"True": True, "False": False, "None": False}
    return values.get(ast.unparse(node))
