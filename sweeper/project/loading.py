"""Find the function or class behind a trainable's name: a built-in, file.py:attr or module:attr."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from importlib.machinery import NamespaceLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from sweeper.project import names
from sweeper.project.imports import file_of_module, may_be_edited
from sweeper.project.masking import Mask
from sweeper.project.snapshot import stamp
from sweeper_common.errors import InputError, suggestion
from trainables import context, global_random
from trainables.builtin import BUILTINS, target_of
from trainables.protocol import check_form

_IMPORT_SEED = 0x5EED5EED  # No run is likely to have it, and so to draw the same numbers again.
_importing: list[str] = []
_left_loaded: dict[str, ModuleType] = {}


class ImportFailed(InputError):
    """The user's code raised an error while it was imported."""


def name_of(trainable: Any, project: Path) -> str:
    """Return a trainable's name in run ids, which a move of the project does not change."""
    if isinstance(trainable, str):
        source, _, attribute = trainable.rpartition(":")
        if not source.endswith(".py"):
            return trainable
        path = Path(os.path.normpath(os.path.expanduser(source.replace("\\", "/"))))
        return f"{path.relative_to(project) if path.is_relative_to(project) else path}:{attribute}"
    if not (inspect.isfunction(trainable) or inspect.isclass(trainable)):
        raise InputError(f"{trainable!r:.80} is no function or class: pass its options in params")
    reference = f"{trainable.__module__}:{trainable.__qualname__}"
    if trainable.__module__ == "__main__" or "<" in reference:
        return str(trainable.__name__)
    return next((name for name, b in BUILTINS.items() if b.target == reference), reference)


def file_of(name: str, project: Path) -> Path | None:
    """Return the file of a name such as file.py:attr, or None for any other name."""
    source = name.rpartition(":")[0]
    return Path(os.path.abspath(project / source)) if source.endswith(".py") else None


class Project:
    """The user's code, importable while this is entered and forgotten afterwards.

    The next sweep in the same Python process thus sees edits, and may have its own `model.py`.
    A `lasting` project leaves its modules loaded, so that their objects can be pickled, and other
    projects do not see them.
    """

    def __init__(self, folder: Path, lasting: bool = False) -> None:
        self.folder, self._lasting = folder, lasting
        self._stamps: dict[str, list[int]] = {}
        self._added: list[Path] = []
        self._files: dict[Path, ModuleType] = {}
        self._modules: dict[str, ModuleType] = {}

    def __enter__(self) -> "Project":
        if _importing:
            raise InputError('a sweep starts on import: put it under `if __name__ == "__main__":`')
        self._hidden: dict[str, ModuleType] = {}
        self._loaded_before = set(sys.modules)
        self._path_before = list(sys.path)
        self.hide(name for name, module in _left_loaded.items() if sys.modules.get(name) is module)
        sys.modules.update(self._modules)
        return self

    def __exit__(self, *exception: object) -> None:
        own = {name: sys.modules.pop(name) for name in self.own_modules()}
        sys.modules.update(self._hidden)
        if self._lasting:
            self._modules = own
            self._stamps |= {f: stamp(f) for m in own.values() if (f := file_of_module(m))}
            sys.modules.update(own)
            _left_loaded.update(own)
        # The user's files may have added folders too, which the next sweep must not inherit.
        added = [entry for entry in sys.path if entry not in self._path_before]
        sys.path[:] = [*self._path_before, *filter(names.is_library, added)]
        while self._added:
            names.forget(self._added.pop())
        names.share(sys.path)

    def is_edited(self) -> bool:
        """Tell whether the file of a module that a lasting project has loaded has changed since."""
        return any(stamp(file) != was for file, was in self._stamps.items())

    def own_modules(self) -> list[str]:
        """Return the names of the user's modules that were loaded since this was entered."""
        return _reloadable(sys.modules.keys() - self._loaded_before)

    def holds_edited(self, files: Collection[Path]) -> bool:
        """Tell whether one of these files was edited after the caller imported it."""
        names_before = self._loaded_before.intersection(modules_of(files))
        return any(may_be_edited(sys.modules[name]) for name in names_before)

    def renewed(self, target: Any, files: Collection[Path]) -> Any:
        """Return a function or class, or that of a name, with these files imported anew."""
        packed = target if isinstance(target, str) else pickled("the trainable", target)
        self.hide(modules_of(files))
        self._files.clear()
        return self.find(packed) if isinstance(packed, str) else self.unpickle(packed)

    def unpickle(self, packed: bytes) -> Any:
        """Return a function or class that `pickled` packed, and import what it needs."""
        self.add_to_path(self.folder)
        with _importing_users_code("the trainable"), self.as_working_directory():
            return cloudpickle.loads(packed)

    def hide(self, modules: Iterable[str]) -> None:
        """Unload modules until this is left, so that the next import reads their files again."""
        for name in _with_namespaces(list(modules)):
            module = sys.modules.pop(name)
            if name in self._loaded_before:
                self._hidden[name] = module
                self._loaded_before.remove(name)

    @contextlib.contextmanager
    def as_working_directory(self) -> Iterator[None]:
        """Paths and names of code, in parameters or the user's code, resolve against the spec."""
        with contextlib.chdir(self.folder):
            context.FINDERS.append(self.find)
            try:
                yield
            finally:
                context.FINDERS.remove(self.find)

    def add_to_path(self, folder: Path) -> None:
        """Make a folder's modules importable."""
        if folder not in self._added:
            sys.path_importer_cache.pop(str(folder), None)  # It may hold an old listing.
            names.share([str(folder)])
            sys.path.insert(0, str(folder))
            self._added.append(folder)

    def load(self, name: str) -> Any:
        """Return the trainable of this name. Raises `InputError` if there is none."""
        if name in BUILTINS:
            return target_of(name)
        check_form(target := self.find(name), name)
        return target

    def find(self, name: str) -> Any:
        """Return what file.py:attr or module:attr stands for. Raises `InputError`."""
        source, _, attribute = name.rpartition(":")
        if not source:
            hint = suggestion(name, BUILTINS)
            raise InputError(f"{name!r} is no built-in, file.py:function or module:function{hint}")
        self.add_to_path(self.folder)
        file = file_of(name, self.folder)
        if file and not file.is_file():
            nearby = [path.name for path in file.parent.glob("*.py")]
            raise InputError(f"there is no file {file}{suggestion(file.name, nearby)}")
        with _importing_users_code(source), self.as_working_directory():
            target: Any = self._run(file) if file else importlib.import_module(names.users(source))
        for part in attribute.split("."):
            if not hasattr(target, part):
                options = [n for n, v in vars(target).items() if callable(v) and n[0] != "_"]
                raise InputError(f"{source} has no {part!r}{suggestion(part, options)}")
            target = getattr(target, part)
        return target

    def _run(self, file: Path) -> ModuleType:
        if file not in self._files:
            self.add_to_path(file.parent)
            name = names.users(file.stem)
            if self._lasting and file_of_module(sys.modules.get(name)) == str(file):
                return sys.modules[name]
            if name in sys.modules or name in sys.stdlib_module_names:
                name = f"_trainable_{len(self._files)}_{file.stem}"
            spec = importlib.util.spec_from_file_location(name, file)
            assert spec
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            # A cached .pyc could miss a quick edit.
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
            self._files[file] = module
        return self._files[file]


def modules_of(files: Collection[Path]) -> list[str]:
    """Return the names of the loaded modules that come from these files."""
    stems = {file.name for file in files}
    loaded = ((n, file_of_module(m)) for n, m in list(sys.modules.items()) if n != "__main__")
    likely = ((n, file) for n, file in loaded if file and os.path.basename(file) in stems)
    return [name for name, file in likely if Path(file).resolve() in files] if files else []


def _reloadable(modules: Collection[str]) -> list[str]:
    """Return the user's modules among these. A package with compiled code loads only once."""
    files = {name: file_of_module(sys.modules[name]) or "" for name in modules}
    compiled = {name.partition(".")[0] for name, file in files.items() if file.endswith(".so")}
    kept = [name for name in files if name.partition(".")[0] not in compiled]
    own = [name for name in kept if names.is_users_source(files[name])]
    return [name for name in _with_namespaces(own) if name in modules]


def _with_namespaces(modules: list[str]) -> list[str]:
    """Add the packages without `__init__.py` above and below these, which would hold on to them."""
    tops = {name.partition(".")[0] for name in modules}
    related = (name for name in list(sys.modules) if tops and name.partition(".")[0] in tops)
    loaders = {name: getattr(sys.modules[name], "__loader__", None) for name in related}
    namespaces = [name for name, loader in loaders.items() if isinstance(loader, NamespaceLoader)]
    return list(dict.fromkeys([*modules, *namespaces]))


@contextlib.contextmanager
def _importing_users_code(source: str) -> Iterator[None]:
    _importing.append(source)
    try:
        # What a module draws as it is imported is then the same in every process.
        with contextlib.redirect_stdout(sys.stderr), global_random.preserved():
            global_random.seed(_IMPORT_SEED)
            yield
    except (Exception, SystemExit) as error:
        problem = f"importing {source} failed:\n{users_traceback(error)}"
        raise ImportFailed(Mask(folders=[Path.cwd()]).hide_in(problem)) from error
    finally:
        _importing.pop()


def pickled(name: str, target: Any) -> bytes:
    """Return a function or class as bytes for another process. Raises `InputError`."""
    try:
        return target if isinstance(target, bytes) else bytes(cloudpickle.dumps(target))
    except Exception as error:
        advice = "put it in a file of its own, or run in process"
        raise InputError(f"{name} cannot be sent to workers ({error}): {advice}") from error


def users_traceback(error: BaseException) -> str:
    """Return an error's traceback without Sweeper's own first frames."""
    folders = (f"{Path(__file__).parents[1]}{os.sep}", str(Path(importlib.__file__).parent))
    machinery = (*folders, inspect.getfile(check_form), contextlib.__file__, "<frozen")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(machinery):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
