"""The report of a model that is still training, served on the loopback interface."""

from __future__ import annotations

import threading
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Self

from glassnet.recording.model_source import DataPair
from glassnet.report.page import PageContent
from glassnet.report.sections import build_report
from glassnet.report.source import ReportSource
from glassnet.training import Callback, Run

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

_MIN_UPDATE_INTERVAL = 0.5  # seconds between two versions of the page
_MAX_TIME_FRACTION = 0.1  # of training time, at most, is spent rendering them
_BROWSER_TIMEOUT = 8.0  # seconds that a browser gets to start, or to poll again
_LONG_POLL_TIMEOUT = 20.0  # seconds for which a request waits for an update


class Watch(Callback):
    """Serves the report on 127.0.0.1 for the duration of a `with` block, and updates it as a callback of `fit`.

        with Watch(model, data=(x_val, y_val)) as watch:
            model.fit(x, y, callbacks=[watch])

    The URL contains a random token, so other users of the machine cannot read the page.
    """

    def __init__(self, model: Any, data: DataPair | None = None, *, browser: bool = True, port: int = 0):
        self._model, self._data, self._opens_browser, self._port = model, data, browser, port
        self._content = PageContent("Waiting for the first step", "waiting.html", {}, is_live=True)
        self._version = '"waiting"'
        self._updated = threading.Condition()
        self._open_request_count = 0
        self._next_update_time = 0.0
        self._client_deadline = 0.0
        """The monotonic time until which a client counts as connected."""
        self._has_ended = self._is_closed = False
        self._final_page_sent = threading.Event()

    @property
    def url(self) -> str:
        return self._server.url

    def __enter__(self) -> Self:
        # No other report needs these slow imports.
        from starlette.routing import Route

        from glassnet.report.local_server import LocalServer

        self._is_closed = False
        self._server = LocalServer([Route("/{resource:path}", self._get_page)], self._port).__enter__()
        if self._opens_browser:
            self._client_deadline = time.monotonic() + _BROWSER_TIMEOUT
            self._server.open_browser(on_failure=self._reset_client_deadline)
        return self

    def _reset_client_deadline(self) -> None:
        self._client_deadline = 0.0

    def _get_page(self, request: Request) -> Response:
        """Returns the document at the root and its body elsewhere, once their version differs from If-None-Match."""
        from starlette.background import BackgroundTask
        from starlette.responses import Response, StreamingResponse

        with self._updated:
            self._open_request_count += 1
            known_version = request.headers.get("If-None-Match")
            self._updated.wait_for(lambda: self._version != known_version or self._is_closed, _LONG_POLL_TIMEOUT)
            self._open_request_count -= 1
            self._client_deadline = time.monotonic() + _BROWSER_TIMEOUT
            version, content = self._version, self._content
        if version == known_version:
            return Response(status_code=HTTPStatus.NOT_MODIFIED, headers={"ETag": version})
        is_body = bool(request.path_params["resource"])
        html = content.render_body().encode(errors="replace") if is_body else content.render_document()
        # A stream ends only once the socket has drained, so a slow client also receives all of the final page.
        on_sent = None if content.is_live else BackgroundTask(self._final_page_sent.set)
        return StreamingResponse([html], headers={"ETag": version}, media_type="text/html", background=on_sent)

    @property
    def _has_client(self) -> bool:
        return bool(self._open_request_count) or time.monotonic() < self._client_deadline

    def on_progress(self, run: Run) -> None:
        # The page is built here, between steps, because the server's threads must not read a model that is changing.
        start_time = time.monotonic()
        if start_time >= self._next_update_time and self._has_client:
            self._publish_report(f'"{run.step}"', is_live=True)
            now = time.monotonic()
            self._next_update_time = now + max(_MIN_UPDATE_INTERVAL, (now - start_time) / _MAX_TIME_FRACTION)

    def _publish_report(self, version: str, is_live: bool) -> None:
        content = build_report(ReportSource(self._model, self._data), is_live=is_live)
        with self._updated:
            self._version, self._content = version, content
            self._updated.notify_all()

    def on_start(self, run: Run) -> None:
        self._has_ended = False

    def on_end(self, run: Run) -> None:
        self._has_ended = True

    def __exit__(self, *_: object) -> None:
        try:
            if self._has_ended and self._has_client:
                self._publish_report('"finished"', is_live=False)
                self._final_page_sent.wait(_BROWSER_TIMEOUT)
        finally:
            with self._updated:  # the server waits for the threads of long polls
                self._is_closed = True
                self._updated.notify_all()
            self._server.__exit__()
