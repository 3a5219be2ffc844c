"""A private HTTP server on the loopback interface.

Starlette and Uvicorn are slow to import, so import this module only when a server is about to start.
"""

from __future__ import annotations

import asyncio
import errno
import re
import secrets
import socket
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Self

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = "127.0.0.1"
_MAX_PORT = 65535
# Any port is accepted, because `ssh -L` may forward from another one.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_FLUSH_TIMEOUT = 1.0  # seconds that a client gets at shutdown to read what has been sent
_DEFAULT_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    # URLs contain the token. With "no-referrer", browsers would send "Origin: null" for a page's own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LocalServer:
    """Serves `routes` on 127.0.0.1, from a background thread, for the duration of a `with` block.

        with LocalServer([Route("/", get_page)]) as server:
            server.open_browser()
            server.wait_until_interrupted()

    The routes are mounted under a random token, which ends `url`, so pages must use relative URLs.

    Args:
        routes: Starlette routes, for HTTP only.
        port: The TCP port, or 0 for any free port.
    """

    def __init__(self, routes: Sequence[BaseRoute], port: int = 0):
        if not 0 <= port <= _MAX_PORT:
            raise ValueError(f"port must be between 0 and {_MAX_PORT}, but got {port}.")
        self.port = port
        self._token = secrets.token_urlsafe(16)
        self._app = _AccessMiddleware(Starlette(routes=[Mount(f"/{self._token}", routes=routes)]), self._token)
        self._cleanup = ExitStack()

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}/{self._token}/"

    def __enter__(self) -> Self:
        # The access log would contain the token, and Uvicorn's log configuration would replace the program's.
        config = uvicorn.Config(
            self._app,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        self._server = _DisconnectingServer(config)
        # The socket queues connections from here on, so there is no need to wait for the thread.
        listener = self._cleanup.enter_context(_create_listener(self.port))
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self._server.should_exit = True
            self._thread.join()

    def open_browser(self, on_failure: Callable[[], None] = lambda: None) -> None:
        """Opens `url` without blocking, and calls `on_failure` from another thread if there is no browser."""
        # Every user can read a browser's command line, so the URL is passed in a file with mode 0600.
        with tempfile.NamedTemporaryFile("w", prefix="glassnet-", suffix=".html", delete=False) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={self.url}">')
            file.write(f'<a href="{self.url}">glassnet</a>')
        redirect_path = Path(file.name)
        self._cleanup.callback(redirect_path.unlink, missing_ok=True)

        def open_redirect_file() -> None:
            if not webbrowser.open(redirect_path.as_uri()):
                on_failure()

        # `webbrowser.open` may not return until the browser exits.
        threading.Thread(target=open_redirect_file, daemon=True).start()

    def wait_until_interrupted(self) -> None:
        """Serves in the foreground: blocks until Ctrl-C, and then returns normally."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                time.sleep(0.2)  # unlike `Thread.join`, this is interruptible on Windows


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        reason = "is already in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise OSError(f"Port {port} {reason}. Choose another port, or 0 for any free port.") from None
    # Connections inherit this. Nagle's algorithm would delay each small response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _AccessMiddleware:
    """Rejects requests without the token or from another site, and adds the default headers to every response."""

    def __init__(self, app: ASGIApp, token: str):
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._get_rejection(scope) or self._app
        with suppress(asyncio.CancelledError):  # Uvicorn would log the cancellation at shutdown as an error
            await app(scope, receive, send_with_headers)

    def _get_rejection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK_HOST_PATTERN.fullmatch(host):  # prevents DNS rebinding
            return PlainTextResponse("The Host header must be 127.0.0.1 or localhost.", HTTPStatus.FORBIDDEN)
        if headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Cross-origin requests are not allowed.", HTTPStatus.FORBIDDEN)
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return PlainTextResponse("Not found. Open the full URL that glassnet printed.", HTTPStatus.NOT_FOUND)
        return None


class _DisconnectingServer(uvicorn.Server):
    """Closes open connections at shutdown. Uvicorn would wait for their responses, and a stream never ends."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        await asyncio.sleep(0.01)  # lets connections that were just accepted register
        connections = self.server_state.connections
        for connection in list(connections):
            connection.transport.close()
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while connections and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for connection in list(connections):
            connection.transport.abort()
        for task in self.server_state.tasks:
            task.cancel()
        await super().shutdown(sockets)
