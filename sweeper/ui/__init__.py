"""The dashboard. Each table and plot on its page is the result of an analysis command."""

import atexit
import os
import subprocess
import sys
import tempfile
import types
from typing import Any, Unpack
from urllib.parse import urlsplit

from sweeper.ui.options import UiOptions, flags
from sweeper_common.errors import InputError
from sweeper_common.options import keywords


class Dashboard:
    """A dashboard at `url`. It ends with `close`, with its `with` block, or when Python does."""

    def __init__(self, process: subprocess.Popen[str], url: str) -> None:
        self.process, self.url = process, url
        atexit.register(self.close)

    def __repr__(self) -> str:
        return f"<Dashboard at {self.url}>"

    def __enter__(self) -> "Dashboard":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the dashboard is interrupted."""
        self.process.wait()

    def close(self) -> None:
        """End the dashboard. It has nothing to save."""
        self.process.kill()
        self.process.wait()


@keywords
def ui(*sources: str | os.PathLike[str], **options: Unpack[UiOptions]) -> Dashboard:
    """Serve the dashboard of some paths or URIs, print its address, and return once it answers.

    It has a process of its own, so that it cannot slow this one. Raises `InputError` if a source
    cannot be read, or the port is taken.
    """
    given: dict[str, Any] = dict(options)
    given["no_browser"] = not given.pop("browser")
    command = [sys.executable, "-m", "sweeper", "ui", *flags(given), "--"]
    command += [os.fspath(source) for source in sources]
    with tempfile.TemporaryFile("w+", errors="replace") as messages:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages, text=True)
        assert process.stdout
        with process.stdout:
            dashboard = Dashboard(process, process.stdout.readline().strip())
        if not _answers(dashboard.url):
            process.wait()
            messages.seek(0)
            raise InputError(messages.read().rpartition("error: ")[2].strip())
    print(dashboard.url)
    return dashboard


def _answers(url: str) -> bool:
    import http.client  # It would slow `sweeper --help`.

    if not url:
        return False
    connection = http.client.HTTPConnection(urlsplit(url).netloc)  # It uses no proxy.
    try:
        connection.request("HEAD", urlsplit(url).path)
        return bool(connection.getresponse())
    except OSError:
        return False
    finally:
        connection.close()


class _Callable(types.ModuleType):
    """After `import sweeper.ui`, the name `sweeper.ui` is this package and not the function."""

    __call__ = staticmethod(ui)


sys.modules[__name__].__class__ = _Callable
