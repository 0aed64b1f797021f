"""The dashboard's addresses. All are under the token, and none changes anything."""

import asyncio
import functools
import importlib.util
import json
import logging
import secrets
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from analysis.errors import AnalysisWarning
from sweeper.ui import runs, views
from sweeper.ui.commands import Command, Json
from sweeper.ui.sources import Sources
from sweeper_common.errors import InputError

_HOSTS = ("127.0.0.1", "localhost", "[::1]")  # With any port, as a tunnel may change that.
_HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_PICTURES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}
_VIEWS: dict[str, Callable[[Command], Json]] = {
    "result": Command.shown,
    "outline": views.outline,
    "logged": views.logged,
    "findings": views.findings,
    "failures": views.failures,
    "kept": views.kept,
    "configurations": views.configurations,
}
_ANSWERS_KEPT = 32

log = logging.getLogger(__name__)


def application(sources: Sources, token: str, ticket: str) -> ASGIApp:
    """Return the dashboard under `/token/`. The first request for `/ticket` is sent there."""
    api = _Api(sources)
    plotly = Path(str(vars(importlib.util.find_spec("plotly"))["origin"])).parent
    script, lasting = plotly / "package_data/plotly.min.js", {"cache-control": "max-age=86400"}
    routes = [
        Route("/api/pulse", lambda request: _json(_encoded(sources.pulse()))),
        Route("/api/run", api.run),
        Route("/api/download", api.download),
        Route("/api/file", api.file),
        Route("/api/{view}", api.view),
        Route("/plotly.js", lambda request: FileResponse(script, headers=lasting)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    inner = Starlette(routes=[Mount(f"/{token}", routes=routes)])
    return _Guard(GZipMiddleware(inner, compresslevel=1), token, ticket)


class _Guard:
    """Turns away other hosts' names and other tokens, and tells the browser to load only ours."""

    def __init__(self, app: ASGIApp, token: str, ticket: str) -> None:
        self._app, self._token, self._tickets = app, token, {f"/{ticket}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app, host, path = self._app, Request(scope).headers.get("host", ""), scope["path"]
        name, _, port = host.rpartition(":")
        if (name if port.isdigit() else host).lower() not in _HOSTS:
            app = PlainTextResponse("The dashboard answers only as 127.0.0.1 or localhost.", 403)
        elif path in self._tickets:
            self._tickets.clear()
            app = RedirectResponse(f"/{self._token}/")
        elif not secrets.compare_digest(ascii(path[1:].partition("/")[0]), ascii(self._token)):
            app = PlainTextResponse("Open the whole address that `sweeper ui` printed.", 403)
        await app(scope, receive, with_headers)


class _Api:
    """Does one analysis at a time, so that the dashboard takes one core and little memory."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._turn, self._thread = sources, asyncio.Lock(), ThreadPoolExecutor(1)
        self._answer = functools.lru_cache(_ANSWERS_KEPT)(self._computed)

    async def view(self, request: Request) -> Response:
        view, query = request.path_params["view"], request.query_params
        if view not in _VIEWS:
            return Response(status_code=404)
        name, arguments = query.get("command", "runs"), query.get("arguments", "{}")
        is_live = view in ("outline", "logged") or name == "plot curves"
        version = self._sources.live if is_live else self._sources.version
        return await self._in_turn(
            request, lambda: _json(self._answer(view, name, arguments, version))
        )

    async def run(self, request: Request) -> Response:
        query = request.query_params
        describe = functools.partial(
            runs.describe, self._sources, query.get("id", ""), query.get("source", "")
        )
        return await self._in_turn(request, lambda: _json(_encoded(_with_warnings(describe))))

    async def download(self, request: Request) -> Response:
        def respond() -> Response:
            query = request.query_params
            command = self._command(query.get("command", ""), query.get("arguments", "{}"))
            with warnings.catch_warnings(action="ignore"):  # The page has shown them.
                content = command.file(suffix := query.get("format", ""))
            saved = f'attachment; filename="{command.name.split()[-1]}.{suffix}"'
            return Response(
                content, 200, {"content-disposition": saved}, "application/octet-stream"
            )

        return await self._in_turn(request, respond)

    def file(self, request: Request) -> Response:
        """Give a picture as one, and any other file as plain text, which a browser never runs."""
        name = request.query_params.get("name", "")
        try:
            file = runs.open_file(self._sources.sweeps[int(request.query_params["sweep"])], name)
        except (OSError, LookupError, ValueError):
            return PlainTextResponse("No run has this file.", 404)

        def parts() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(2**20), b"")

        kind = _PICTURES.get(Path(name).suffix.lower(), "text/plain")
        return StreamingResponse(parts(), 200, {"content-security-policy": "sandbox"}, kind)

    async def _in_turn(self, request: Request, respond: Callable[[], Response]) -> Response:
        async with self._turn:
            if await request.is_disconnected():  # The page has moved on.
                return Response(status_code=204)
            try:
                return await asyncio.wrap_future(self._thread.submit(respond))
            except (InputError, OSError) as error:
                return _json(_encoded({"refusal": str(error)}), 400)
            except Exception as error:
                log.error(f"{traceback.format_exc()}This is a fault in Sweeper.")
                return _json(_encoded({"refusal": f"A fault in Sweeper: {error!r}"}), 500)

    def _command(self, name: str, arguments: str) -> Command:
        try:
            return Command(self._sources, name, json.loads(arguments))
        except json.JSONDecodeError:
            raise InputError("the arguments are not JSON") from None

    def _computed(self, view: str, name: str, arguments: str, version: str) -> bytes:
        command = self._command(name, arguments)
        return _encoded(_with_warnings(lambda: _VIEWS[view](command)) | {"line": command.line()})


def _with_warnings(make: Callable[[], Json]) -> Json:
    """Return an answer with the warnings that a command would print, or else with its refusal."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            found = make()
        except InputError as error:
            found = {"refusal": str(error)}
    ours = (each for each in caught if each.category in (AnalysisWarning, UserWarning))
    return found | {"warnings": list(dict.fromkeys(str(each.message) for each in ours))}


def _encoded(value: Any) -> bytes:
    """A diverged run's latest metrics may be NaN or infinite, which JSON has no numbers for."""
    try:
        return json.dumps(value, allow_nan=False, default=_plain).encode()
    except ValueError:
        return _encoded(json.loads(json.dumps(value, default=_plain), parse_constant=str))


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _json(content: bytes, status: int = 200) -> Response:
    return Response(content, status, media_type="application/json")
