"""Start the dashboard in this process: take a port, print the address, read the sources, serve."""

import contextlib
import gc
import logging
import os
import secrets
import socket
import sys
import threading
import webbrowser
from typing import Unpack

from analysis.options import ReadOptions, only
from sweeper.ui.options import USUAL_PORT, UiOptions
from sweeper_common.errors import InputError

LOOPBACK = "127.0.0.1"

log = logging.getLogger(__name__)


def serve(locations: list[str], **options: Unpack[UiOptions]) -> None:
    """Serve until interrupted. Raises `InputError` for a bad source, or a port that is taken."""
    for location in locations:
        if "://" not in location and not os.path.exists(os.path.expanduser(location)):
            raise InputError(f"there is no file or folder {location}")
    with _listening(options.get("port")) as listener, contextlib.suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        token, ticket = secrets.token_urlsafe(18), secrets.token_urlsafe(18)
        print(f"http://{LOOPBACK}:{port}/{token}/", flush=True)
        if options.get("browser", True) and _has_screen():
            # Other users can read a browser's arguments, so it gets an address that works once.
            address = f"http://{LOOPBACK}:{port}/{ticket}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        import pyarrow
        import uvicorn

        from sweeper.ui.server import application
        from sweeper.ui.sources import Sources

        # Arrow's own allocator would take 60% more memory for the steps that are kept.
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        sources = Sources(locations, only(ReadOptions, options))
        if hasattr(os, "nice"):
            os.nice(5)  # A sweep on this machine comes first.
        gc.freeze()  # The libraries' many objects need never be searched for garbage again.
        tunnel = f"ssh -N -L {port}:{LOOPBACK}:{port} {socket.gethostname()}"
        log.info(f"Ctrl-C ends it. From another machine, first run: {tunnel}")
        app = application(sources, token, ticket)
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([listener])


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return socket.create_server((LOOPBACK, 0))
        raise InputError(f"cannot listen on port {port}: {error}") from None


def _has_screen() -> bool:
    """Without one, `webbrowser` would fill the terminal with a text browser."""
    if sys.platform == "linux":
        return bool({"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ))
    return "SSH_CONNECTION" not in os.environ
