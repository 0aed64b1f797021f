"""A sweep folder, on a disk or an object store: its paths, and whole-file reads and writes."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pyarrow.fs

from sweeper_common.errors import InputError
from sweeper_common.files import PARTIAL_SUFFIX, replacing

Location = str | os.PathLike[str]

MANIFEST = "sweep.json"
PLAN = "plan.parquet"
RESULTS = "results.parquet"
HISTORY = "history.parquet"
PARAMETERS = "parameters.parquet"
NEW_PARAMETERS = "new_parameters.json"
VARIANTS = "variants.json"
STAGES = "stages.json"
PARENTS = "parents"
DECISION = "decision.json"
DRIVER = "driver.json"
RUNS = "runs"
CHECKPOINTS = "checkpoints"
WEIGHTS = "weights"
PICTURES = "pictures"
LOGS = "logs"
DRIVER_LOGS = "driver_logs"
SEARCHES = "searches"
FILES = "files"
CODE = "code"
DROPPED = "dropped"
LEDGER = f"{DROPPED}/index.json"
UNFINISHED = "unfinished"
PREPARED = "prepared_data"

# These have files that start with a run's id. The run file is copied last, after its weights.
PER_RUN = (WEIGHTS, PICTURES, CHECKPOINTS, LOGS, RUNS)

_BYTES_AT_A_TIME = 256 * 2**20
_REREAD_SECONDS = 5.0
_MISSING = (FileNotFoundError, NotADirectoryError)
_SETTINGS = {
    "s3": {"allow_delayed_open": "true"},  # A small object is written with one request, not three.
    "gs": {"retry_limit_seconds": "6"},  # Google's client would go on trying for 15 minutes.
    "gcs": {"retry_limit_seconds": "6"},
}


class RecordError(InputError):
    """A location is not a sweep folder that this release can read."""


class StorageError(OSError):
    """The sweep folder cannot be read or written: it is full, read-only or out of reach."""


def canonical(location: Location) -> str:
    """Return an absolute path, or a URI that names its S3 endpoint and so means the same anywhere.

    Raises `RecordError` if the URI holds credentials.
    """
    text = os.fspath(location)
    if "://" not in text:
        return os.path.abspath(os.path.expanduser(text))
    parts = urlsplit(text)
    if parts.scheme == "file":
        return str(pyarrow.fs.FileSystem.from_uri(text)[1])
    query = dict(parse_qsl(parts.query))
    if ":" in text.split("://")[1].rpartition("@")[0] or {"sig", "token"} & set(query):
        raise RecordError(
            "the URI holds credentials, which would end up in logs and job descriptions; "
            "put them in the environment (for S3: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY)"
        )
    if parts.scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if endpoint:
            query.setdefault("endpoint_override", endpoint)
        if region and "endpoint_override" in query:
            query.setdefault("region", region)
    path = quote(parts.path.rstrip("/"), safe="/%=+,:@")  # keys are typed with bare spaces
    return parts._replace(path=path, query=urlencode(query, safe=":/")).geturl()


def locate(location: Location, region: str | None = None) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return the file system that holds a path or URI, and the path in it. Raises `RecordError`.

    Without its `region`, a bucket on AWS is asked for that, which may raise `OSError`.
    """
    text = canonical(location)
    if "://" not in text:
        return pyarrow.fs.LocalFileSystem(), text
    parts = urlsplit(text)
    settings = _SETTINGS.get(parts.scheme, {}) | ({"region": region} if region else {})
    settings = {name: value for name, value in settings.items() if f"{name}=" not in parts.query}
    uri = text + (f"{'&' if parts.query else '?'}{urlencode(settings)}" if settings else "")
    try:
        filesystem, path = pyarrow.fs.FileSystem.from_uri(uri)
    except pyarrow.ArrowInvalid as error:
        raise RecordError(f"cannot open {text}: {error}") from error
    return filesystem, path


def download(filesystem: pyarrow.fs.FileSystem, path: str, into: BinaryIO) -> tuple[int, Any]:
    """Copy one version of an object into a file, even if it is being replaced, and return which.

    pyarrow asks for the size first and then for that many bytes, so a newer object would come cut
    short or padded. A read therefore counts only if the object is unchanged after it.
    Raises `FileNotFoundError`, or another `OSError` if the store keeps failing.
    """
    source, deadline = filesystem.open_input_file(path), None
    while True:
        version = source.size(), source.metadata()  # The metadata has the ETag.
        failure = None
        try:
            with source:
                into.seek(0)
                into.truncate()
                while chunk := source.read_buffer(min(_BYTES_AT_A_TIME, version[0] - into.tell())):
                    into.write(chunk)
        except OSError as error:  # pyarrow retries errors, but not one longer than the object.
            failure = error
        if deadline and failure and time.monotonic() > deadline:
            raise failure
        source = filesystem.open_input_file(path)
        if not failure and (source.size(), source.metadata()) == version:
            source.close()
            return version
        if deadline and time.monotonic() > deadline:
            raise OSError("it keeps changing while it is read")
        deadline = deadline or time.monotonic() + _REREAD_SECONDS
        time.sleep(0.1)


class Folder:
    """A sweep's files, named relative to the folder. Each is there whole or not at all.

    Every method raises `StorageError` if the disk or the store fails.
    """

    def __init__(self, location: Location) -> None:
        self.location = canonical(location)
        self.local = None if "://" in self.location else Path(self.location)
        self._region: str | None = None
        self._place = None if self.location.startswith("s3://") else locate(self.location)

    def __str__(self) -> str:
        return self.location

    def __reduce__(self) -> tuple[type, tuple[str], dict[str, str | None]]:
        # A pickled file system would carry this machine's credentials to other nodes.
        return type(self), (self.location,), {"_region": self._region}

    def located(self) -> tuple[pyarrow.fs.FileSystem, str]:
        """Return what `locate` does. A bucket is opened once, at its first use."""
        if not self._place:
            self._place = locate(self.location, self._region)
            self._region = self._place[0].region
        return self._place

    @property
    def _filesystem(self) -> pyarrow.fs.FileSystem:
        return self.located()[0]

    def _path(self, name: str) -> str:
        return f"{self.located()[1]}/{name}"

    def exists(self, name: str) -> bool:
        """Tell whether there is a file of this name."""
        with self._explained(name, "read"):
            if self.local:
                return (self.local / name).is_file()
            return bool(self._filesystem.get_file_info(self._path(name)).is_file)

    def names(self, directory: str) -> list[str]:
        """List what a subfolder holds, or nothing if there is no such folder."""
        found = []
        with self._explained(directory, "list"), contextlib.suppress(FileNotFoundError):
            if self.local:
                found = os.listdir(self.local / directory)
            else:
                found = [info.base_name for info in self._listing(directory, recursive=False)]
        return [name for name in found if not name.endswith(PARTIAL_SUFFIX)]

    def walk(self, directory: str) -> list[str]:
        """List the files and links at any depth of a subfolder, by their names in this folder."""
        with self._explained(directory, "list"):
            if self.local:
                paths = (self.local / directory).rglob("*")
                paths_kept = (path for path in paths if path.is_symlink() or path.is_file())
                return [path.relative_to(self.local).as_posix() for path in paths_kept]
            files = (info for info in self._listing(directory, recursive=True) if info.is_file)
            return [info.path.removeprefix(self._path("")) for info in files]

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        with self._explained(name, "read"), contextlib.suppress(*_MISSING):
            if self.local:
                return (self.local / name).read_bytes()
            download(self._filesystem, self._path(name), data := io.BytesIO())
            return data.getvalue()
        return None

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[pyarrow.NativeFile]:
        """Open a file that may be too large to `read`. Raises `FileNotFoundError`."""
        with contextlib.ExitStack() as stack:
            file = None
            with self._explained(name, "read"), contextlib.suppress(*_MISSING):
                if self.local:
                    path = self.local / name
                else:
                    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
                    with path.open("wb") as copy:
                        download(self._filesystem, self._path(name), copy)
                file = stack.enter_context(pyarrow.OSFile(os.fsencode(path)))
            if file is None:
                raise FileNotFoundError(f"there is no {name} in {self}")
            yield file

    def write(self, name: str, data: bytes | memoryview, *, durable: bool = True) -> None:
        """Replace a file in one move. `durable` also waits until it would survive a power cut."""
        with self._explained(name):
            if self.local:
                with replacing(self.local / name, durable=durable) as partial:
                    partial.write_bytes(data)
            else:  # An object appears only once its upload is complete, so no rename is needed.
                with self._filesystem.open_output_stream(self._path(name), None) as stream:
                    stream.write(data)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Give a file to write in parts, which replaces `name` if the block ends without error."""
        with self._explained(name):
            if self.local:
                with replacing(self.local / name) as partial, partial.open("wb") as file:
                    yield file
                return
            # Closing an upload completes it, even after an error. So it starts only at the end.
            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                with self._filesystem.open_output_stream(self._path(name), None) as stream:
                    shutil.copyfileobj(spool, stream)

    def copy(self, source: str, target: str, *, may_link: bool) -> None:
        """Copy a file within the folder. With `may_link`, the two may share their bytes on disk."""
        with self._explained(target):
            if not self.local:
                return self._filesystem.copy_file(self._path(source), self._path(target))
            original = self.local / source
            with replacing(self.local / target, durable=not original.is_symlink()) as partial:
                with contextlib.suppress(OSError):  # Not every file system has hard links.
                    if may_link:
                        return os.link(original, partial, follow_symlinks=False)
                shutil.copy2(original, partial, follow_symlinks=False)

    def read_json(self, name: str) -> Any:
        """Return a JSON file's value, or None. Raises `RecordError` if the file is damaged."""
        data = self.read(name)
        try:
            return None if data is None else json.loads(data)
        except ValueError as error:
            raise RecordError(f"{name} in {self} is damaged: {error}") from error

    def write_json(self, name: str, value: Any, *, durable: bool = True) -> None:
        """As `write`, for a value that JSON can hold."""
        self.write(name, json.dumps(value).encode(), durable=durable)

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        with self._explained(name, "remove"), contextlib.suppress(FileNotFoundError):
            if self.local:
                return (self.local / name).unlink()
            self._filesystem.delete_file(self._path(name))

    def remove_folder(self, directory: str) -> None:
        """Delete a subfolder with all that it holds, if it is there."""
        with self._explained(directory, "remove"), contextlib.suppress(FileNotFoundError):
            if self.local:
                return shutil.rmtree(self.local / directory)
            self._filesystem.delete_dir(self._path(directory))

    def remove_partial_files(self) -> None:
        """Clear what killed writers left. Only for the holder of the lock, before it starts."""
        if self.local:
            for directory in ("", *PER_RUN, SEARCHES, CODE, UNFINISHED):
                for path in (self.local / directory).glob(f".*{PARTIAL_SUFFIX}"):
                    path.unlink(missing_ok=True)

    def _listing(self, directory: str, recursive: bool) -> list[pyarrow.fs.FileInfo]:
        path = self._path(directory).rstrip("/")
        selector = pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return list(self._filesystem.get_file_info(selector))

    @contextlib.contextmanager
    def _explained(self, name: str, verb: str = "write") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            what = f"{name} in {self}" if name else self
            raise StorageError(f"cannot {verb} {what}: {error.strerror or error}") from error


def weights_file(run_id: str) -> str:
    """Return where a finished run keeps its weights."""
    return f"{WEIGHTS}/{run_id}.npz"


def state_file(run_id: str) -> str:
    """Return where a finished run keeps its last state."""
    return f"{WEIGHTS}/{run_id}.state.npz"
