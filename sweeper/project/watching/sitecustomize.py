"""Watch a run's Python through an audit hook: log the files it opens, and copy before it writes.

Every Python that a run starts imports this file, whatever its environment. So it uses only the
standard library, and loads from Python 3.7 on. The hook needs 3.8.

Each line of the log is a JSON list:

    "read", path, size, mtime            "wrote", path (outside the workspace)
    "many", group (too large to list)    "versions", text, whether it has read any file
    "started", parent's pid, pid         "crashed", parent's pid, the uncaught exception
    "emptied", path (in the workspace, and there before)
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

if __package__:
    from . import sweeper_links as links
else:
    import sweeper_links as links  # type: ignore[no-redef]

VARIABLE = "SWEEPER_WATCH"
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".gin", ".ini", ".cfg", ".conf")
MOST_OF_A_GROUP = 100  # Files of one suffix under one top-level folder. More are a dataset.
_INSTALLED_IN = os.path.abspath(f"{__file__}/../../../..")
_PACKAGES = ("analysis", "search_spaces", "sweeper", "sweeper_common", "trainables")
_OURS = tuple(f"{_INSTALLED_IN}/{package}/" for package in _PACKAGES)
_LIBRARIES = ("torch", "numpy", "jax", "tensorflow", "transformers", "lightning", "sklearn")
_SYSTEM = ("/etc/", "/proc/", "/sys/", "/dev/", "/usr/lib", "/usr/share/", "/var/lib/")
_GENERATED = (".", "tmp", "torchinductor")  # Libraries write code into folders that start so.
# For each event that changes files: the places of its paths, and that of its `dir_fd`.
_CHANGES = {
    "os.rename": ((0, 1), 2),
    "os.remove": ((0,), 1),
    "os.rmdir": ((0,), 1),
    "os.link": ((1,), 3),
    "os.symlink": ((1,), 2),
}
_IN_PLACE = ("os.truncate", "os.chmod", "os.utime", "sqlite3.connect")
_ENTERING = ("os.mkdir", "os.chdir", "shutil.rmtree")
_EVENTS = frozenset({"open", "import", "sys.excepthook", *_CHANGES, *_IN_PLACE, *_ENTERING})


class Watch:
    """`top` is the prefix under which a run's workspace mirrors real paths, or "" without one.

    `folder` is the spec's real folder, and `root` the project's. Nothing under `skip` is logged.
    """

    def __init__(self, log: str, top: str, root: str, folder: str, *skip: str) -> None:
        self.log, self.top, self.root, self.folder, self.skip = log, top, root, folder, skip
        self._seen: set[tuple[str, str]] = set()
        self._counts: dict[str, int] = {}
        self._busy: set[int] = set()  # The threads that are in the hook, whose own calls it skips.
        self._libraries = (self.real(os.path.dirname(os.__file__)) + "/", *_OURS, *skip)
        self.has_read = self.has_written = False
        self._kept: list[tuple[str | int, ...]] = []

    def variables(self) -> dict[str, str]:
        """Return the variables that make a new Python watch itself in the same way."""
        path = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
        settings = "\n".join([self.log, self.top, self.root, self.folder, *self.skip])
        return {VARIABLE: settings, "PYTHONPATH": os.pathsep.join(path)}

    def inherit(self, kept: list[tuple[str | int, ...]]) -> None:
        """Log what was opened for modules that stay loaded between runs, and add to that list."""
        for entry in dict.fromkeys(kept):
            self.write(*entry)
        self._kept = kept

    def real(self, path: str) -> str:
        """Return the real path that a path in the workspace stands for."""
        return path[len(self.top) :] if path.startswith(self.top + "/") else path

    def mirrored(self, entry: str) -> str:
        """Return an entry of `sys.path` with the project's place taken by the workspace."""
        inside = (entry + "/").startswith(self.root + "/") and not self._is_library(entry + "/")
        return self.top + entry if inside and entry != _INSTALLED_IN else entry

    def group_of(self, path: str) -> str:
        """Return the name of a data file's group."""
        top, slash, _ = os.path.relpath(self.real(path), self.folder).lstrip("./").partition("/")
        return f"{top if slash else ''}/*{os.path.splitext(path)[1]}"

    def on_event(self, event: str, arguments: tuple) -> None:
        """Take an audit event. Raises `OSError` only to refuse the operation."""
        thread = _thread.get_ident()
        if thread in self._busy:
            return
        self._busy.add(thread)
        try:
            if event == "import":
                _watch_torch_save()
            elif event == "sys.excepthook":
                self.write("crashed", os.getppid(), f"{arguments[1].__name__}: {arguments[2]}")
            elif event in _CHANGES:
                places, descriptor = _CHANGES[event]
                for place in places if arguments[descriptor] == -1 else ():
                    self._before_write(_absolute(arguments[place]), None)
            elif event in _IN_PLACE:
                if event == "sqlite3.connect":
                    self.on_read(_absolute(arguments[0]))
                self._before_write(_absolute(arguments[0]), True)
            elif event in _ENTERING:
                self._before_entering(_absolute(arguments[0]), event != "os.chdir")
            elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._before_write(_absolute(arguments[0]), not arguments[2] & os.O_TRUNC)
            else:
                self.on_read(_absolute(arguments[0]))
        finally:
            self._busy.discard(thread)

    def on_read(self, path: str) -> None:
        """Log a file if it is the user's."""
        if not path or self._is_library(self.real(path)):
            return
        if path.endswith(".pyc") and "/__pycache__/" in path:
            folder, _, name = path.rpartition("/__pycache__/")
            compiled, path = path, f"{folder}/{name.partition('.')[0]}.py"
            # Python itself misses an edit within the same second that keeps the size.
            if os.path.exists(path) and os.stat(path).st_mtime > os.stat(compiled).st_mtime:
                raise FileNotFoundError(compiled)
        if ("read", path) in self._seen or not self._is_users(path):
            return
        group = "" if path.endswith(".py") else self.group_of(path)
        if self._counts.get(group, 0) > MOST_OF_A_GROUP or not os.path.isfile(path):
            return
        self._seen.add(("read", path))
        self._counts[group] = self._counts.get(group, 0) + bool(group)
        status, self.has_read = os.stat(path), True
        if self._counts[group] > MOST_OF_A_GROUP:
            self.write("many", group)
        self.write("read", path, status.st_size, status.st_mtime_ns)

    def write(self, *entry: str | int) -> None:
        """Append to the log. A process that outlives its run finds none."""
        from _json import encode_basestring_ascii as quoted

        self._kept.append(entry)
        items = (quoted(item) if isinstance(item, str) else str(item) for item in entry)
        try:
            descriptor = os.open(self.log, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            return
        try:
            os.write(descriptor, f"[{','.join(items)}]\n".encode())
        finally:
            os.close(descriptor)

    def write_versions(self) -> None:
        """Log the versions of Python and of the main libraries that it has imported."""
        found = [(n, getattr(sys.modules.get(n), "__version__", "")) for n in _LIBRARIES]
        texts = [f"{name} {version}" for name, version in found if version]
        python = "python " + ".".join(map(str, sys.version_info[:3]))
        self.write("versions", ", ".join([python, *texts]), int(self.has_read))

    def _is_library(self, path: str) -> bool:
        return "-packages/" in path or path.startswith(self._libraries)

    def _is_users(self, path: str) -> bool:
        real = self.real(path)
        folders = [n for n in os.path.relpath(real, self.folder).split("/")[:-1] if n != ".."]
        is_code = real.endswith((".py", *CONFIG_SUFFIXES))
        if real != path or real.startswith(self.root + "/"):
            hidden = [name for name in folders if name.startswith(".")]
            return not hidden or (is_code and not any("cache" in name for name in hidden))
        if real.startswith(_SYSTEM) or any(name.startswith(_GENERATED) for name in folders):
            return False
        return is_code

    def _before_write(self, path: str, keeps_content: bool | None) -> None:
        """`keeps_content` is None if only the file's name is touched, and not the file."""
        if not path or path == self.log or "/__pycache__/" in path:
            return
        if self.real(path) != path:
            self.has_written |= not self.real(path).startswith(self.skip)
            if not keeps_content and ("emptied", path) not in self._seen and os.path.exists(path):
                self._seen.add(("emptied", path))
                self.write("emptied", path)
            folder = links.resolved(os.path.dirname(path))
            target = f"{folder}/" if keeps_content is None else links.resolved(path)
            if self.real(target) != target:
                links.own(self.top, os.path.dirname(target))
                links.own_file(self.top, target, bool(keeps_content))
        elif ("wrote", path) not in self._seen and self._is_users(path):
            self._seen.add(("wrote", path))
            self.write("wrote", path)

    def _before_entering(self, path: str, changes_parent: bool) -> None:
        """Compiled code may write there next, which no event would announce."""
        if self.real(path) != path and "/__pycache__" not in path:
            self.has_written |= changes_parent and not os.path.isdir(path)
            try:
                links.own(self.top, path)
            except PermissionError:
                if changes_parent and not os.path.isdir(path):
                    raise


def _absolute(path: object) -> str:
    """Return "" for a file descriptor."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return ""
    return os.path.abspath(os.fsdecode(path))


def _watch_torch_save() -> None:
    """torch opens the file in C++, and overwrites checkpoints that are too large to copy ahead."""
    module = sys.modules.get("torch.serialization")
    plain = getattr(module, "_open_zipfile_writer", None)
    if plain and plain.__module__ == "torch.serialization":

        def announced(file: object) -> object:
            _hook("open", (file, "w", os.O_WRONLY | os.O_TRUNC))
            return plain(file)

        vars(module)["_open_zipfile_writer"] = announced


_current: list[Watch | None] = []


def start(watch: Watch | None) -> None:
    """Let this watch, or none, take the events from now on. Python cannot remove a hook."""
    if not _current and hasattr(sys, "addaudithook"):
        sys.addaudithook(_hook)
    _current[:] = [watch]
    links.hide(bool(watch and watch.top))
    _watch_torch_save()


def _hook(event: str, arguments: tuple) -> None:
    if event in _EVENTS and _current[0]:
        _current[0].on_event(event, arguments)


def _start_in_new_python() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    try:  # The environment may have a sitecustomize of its own, which this one hides.
        import sitecustomize  # noqa: F401
    except ImportError:
        sys.modules[__name__] = ours
    if VARIABLE in os.environ:
        watch = Watch(*os.environ[VARIABLE].split("\n"))
        sys.path[:] = map(watch.mirrored, sys.path)
        watch.write("started", os.getppid(), os.getpid())
        watch.write_versions()
        atexit.register(watch.write_versions)
        start(watch)


if __name__ == "sitecustomize":
    _start_in_new_python()
