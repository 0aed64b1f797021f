"""What source files import, found without running them, and whether a loaded module is current.

Only a run shows what it really opens. This is for what must be known before: whether to ask for a
GPU, what to upload, and the code of a run that never got to tell.
"""

import ast
import contextlib
import functools
import importlib.metadata
import inspect
import marshal
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import psutil

# The GPU framework that each package needs. An installed package's requirements tell the rest.
# These are for a command with an environment of its own, and for packages that are installed under
# another name, or leave the framework open.
_BUILT_ON = {
    "torch": "torch torchvision torchaudio lightning pytorch_lightning transformers timm diffusers "
    "stable_baselines3 sb3_contrib accelerate peft trl sentence_transformers open_clip fastai vllm "
    "torch_geometric dgl torchrl tianshou ultralytics detectron2 mmengine monai gpytorch botorch "
    "pyro skorch ignite deepspeed whisper lm_eval",
    "jax": "jax flax optax haiku equinox numpyro brax sbx",
    "tensorflow": "tensorflow tf_agents tf_keras sonnet",
    "keras": "keras",
    "cupy": "cupy cuml cudf",
}
_KNOWN = {name: framework for framework, names in _BUILT_ON.items() for name in names.split()}


class Reach(NamedTuple):
    """The source of some files and all that they import, and the top-level names of all imports."""

    sources: dict[Path, bytes]
    imports: frozenset[str]


def follow(files: Iterable[Path], roots: list[Path], wanted: Callable[[Path], bool]) -> Reach:
    """Collect these files, and the wanted ones under the roots that they import at any depth."""
    sources: dict[Path, bytes] = {}
    imports: set[str] = set()
    waiting = list(files)
    while waiting:
        if (file := waiting.pop()) in sources:
            continue
        sources[file] = file.read_bytes()
        for level, module in _imported(sources[file]) if file.suffix == ".py" else ():
            imports.add(module.partition(".")[0])
            within = list(file.parents[level - 1 : level]) if level else roots
            waiting += filter(wanted, _files_of(module, within))
    return Reach(sources, frozenset(imports))


def file_of_module(module: object) -> str | None:
    """Return a module's file, without waking a module that loads on first use."""
    file = inspect.getattr_static(module, "__file__", None)
    return file if isinstance(file, str) else None


def may_be_edited(module: ModuleType) -> bool:
    """Tell whether a module that someone else imported may differ from its file."""
    file = Path(str(module.__file__))
    try:
        if file.stat().st_ctime < psutil.Process().create_time() - 1:
            return False
        source = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
        imported = marshal.loads(Path(getattr(module, "__cached__", "")).read_bytes()[16:])
    except (OSError, SyntaxError, ValueError, TypeError, EOFError):
        return True
    # Another process may have renewed the .pyc since, so look at the functions too.
    owners = [module, *(value for value in vars(module).values() if isinstance(value, type))]
    codes = [v.__code__ for o in owners for v in vars(o).values() if type(v) is FunctionType]
    known = list(nested_code(source))
    return imported != source or any(c.co_filename == str(file) and c not in known for c in codes)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all that is defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def _imported(source: bytes) -> list[tuple[int, str]]:
    modules: list[tuple[int, str]] = []
    unparsable = contextlib.suppress(SyntaxError, ValueError, RecursionError)
    with unparsable, warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules += [(0, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules += [(node.level, f"{node.module or ''}.{a.name}") for a in node.names]
    return modules


def _files_of(module: str, roots: list[Path]) -> Iterator[Path]:
    """Yield the files under these roots that importing a dotted name would run."""
    for path in roots:
        for part in filter(None, module.split(".")):
            path = path / part
            yield from filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")])


@functools.cache
def frameworks(imports: frozenset[str]) -> frozenset[str]:
    """Return which of torch, jax, tensorflow, keras and cupy these top-level imports need."""
    seen, waiting = set(), set(imports - sys.stdlib_module_names)
    while waiting:
        seen.add(name := waiting.pop())
        if name and name not in _KNOWN:
            waiting.update(set(_required_by(name)) - seen)
    return frozenset(_KNOWN[name] for name in seen & _KNOWN.keys())


def _required_by(package: str) -> Iterable[str]:
    try:
        lines = importlib.metadata.requires(package) or []
    except importlib.metadata.PackageNotFoundError:
        return []
    names = (re.split(r"[^\w.-]", line)[0] for line in lines if not re.search(r";.*extra", line))
    return [re.sub(r"[.-]", "_", name).lower() for name in names]
