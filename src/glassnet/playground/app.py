"""The playground's HTTP routes. `LocalServer` checks the token, the Host and the Origin of each request."""

from __future__ import annotations

import inspect
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from glassnet.data import DataError
from glassnet.playground import exports, predictions, program
from glassnet.playground.datasets import DataEntry, hide_directory
from glassnet.playground.page import render_page
from glassnet.playground.session import Session
from glassnet.playground.state_store import encode_json
from glassnet.playground.uploads import MAX_UPLOAD_BYTES, UPLOAD_LIMIT_MESSAGE, validate_file_name
from glassnet.report.local_server import LocalServer
from glassnet.report.page import load_vega_script
from glassnet.utils.json_schema import from_json
from glassnet.utils.optional_dependencies import MissingExtraError
from glassnet.utils.text import escape_surrogates
from glassnet.utils.validation import lookup_by_name

Endpoint = Callable[[Request], Awaitable[Response]]

_LONG_POLL_TIMEOUT = 20.0
_MAX_ACTION_BYTES = 2**20
_MAX_PAINT_SECONDS = 0.5
# Vega compiles its expressions with `Function`.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; style-src 'self' 'unsafe-inline'; script-src 'self' 'unsafe-eval'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)


@contextmanager
def serve_playground(source: str, port: int = 0) -> Iterator[tuple[LocalServer, Session]]:
    """Serves from a background thread. `source` is a built-in dataset's name, or a path."""
    with (
        tempfile.TemporaryDirectory(prefix="glassnet-") as directory,
        closing(Session(source)) as session,
        LocalServer(PlaygroundApp(session, Path(directory)).build_routes(), port) as server,
        closing(session.store),  # ends the long polls, for which the server would wait
    ):
        yield server, session


def _report_errors(endpoint: Endpoint) -> Endpoint:
    """An error in the user's data or settings is an ordinary result, {"error": message}, which the page shows."""

    @wraps(endpoint)
    async def call_endpoint(request: Request) -> Response:
        try:
            return await endpoint(request)
        except (ValueError, OSError, MemoryError, MissingExtraError, ClientDisconnect) as error:
            return _encode_response({"error": escape_surrogates(str(error)) or "There is not enough memory."})

    return call_endpoint


def _encode_response(value: Any) -> Response:
    return Response(encode_json(value), media_type="application/json")


async def _stream_body(request: Request, max_bytes: int, message: str) -> AsyncIterator[bytes]:
    """A declared length above the limit is rejected before any of the body is read."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise DataError(message)
    byte_count = 0
    async for chunk in request.stream():
        if (byte_count := byte_count + len(chunk)) > max_bytes:
            raise DataError(message)
        yield chunk


class PlaygroundApp:
    def __init__(self, session: Session, upload_directory: Path) -> None:
        self._session, self._upload_directory = session, upload_directory
        methods: list[Callable[..., Any]] = [
            *(session.select_data, session.select_target, session.select_preset, session.open_query),
            *(session.configure, session.apply_fix, session.pin_run, session.unpin_run),
            *(session.set_playing, session.advance_step, session.reset, session.set_speed),
            *(self.get_example, self.predict_example, self.predict_row, self.format_program, self.save_run),
        ]
        self._actions = {method.__name__: method for method in methods}

    def build_routes(self) -> list[BaseRoute]:
        page = HTMLResponse(render_page(), headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})
        return [
            Route("/", lambda request: HTMLResponse(page.body, headers=page.headers)),
            Route("/vega.js", lambda request: Response(load_vega_script(), media_type="text/javascript")),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
            Route("/state", _report_errors(self._get_state)),
            Route("/actions/{name}", _report_errors(self._run_action), methods=["POST"]),
            Route("/upload_data", _report_errors(self._upload_data), methods=["POST"]),
            Route("/predict_image", _report_errors(self._predict_image), methods=["POST"]),
            Route("/model.onnx", _report_errors(self._get_onnx)),
        ]

    async def _get_state(self, request: Request) -> Response:
        store, parameters = self._session.store, request.query_params
        store.paint_seconds = min(int(parameters.get("paint_ms", 0)) / 1000, _MAX_PAINT_SECONDS)
        body = await run_in_threadpool(store.wait_for_changes, int(parameters.get("version", 0)), _LONG_POLL_TIMEOUT)
        return Response(body, media_type="application/json")

    async def _run_action(self, request: Request) -> Response:
        """The body is a JSON object of the action's arguments, which are validated against its annotations."""
        action = lookup_by_name("action", request.path_params["name"], self._actions)
        chunks = [chunk async for chunk in _stream_body(request, _MAX_ACTION_BYTES, "The request is too large.")]
        values = msgspec.json.decode(b"".join(chunks), type=dict[str, Any])
        parameters = inspect.signature(action, eval_str=True).parameters
        arguments = [from_json(parameter.annotation, values.get(name)) for name, parameter in parameters.items()]
        result = await self._call_locked(action, *arguments) or {}
        return _encode_response(result | {"version": self._session.store.version})

    async def _call_locked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def call_function() -> Any:
            with self._session.lock:
                try:
                    return function(*arguments)
                except DataError as error:
                    raise DataError(hide_directory(str(error), self._session.data.entry.upload_path)) from None

        return await run_in_threadpool(call_function)

    @asynccontextmanager
    async def _receive_file(self, request: Request) -> AsyncIterator[Path]:
        """Yields the body as a file in a new directory, which is deleted unless the file has become the data."""
        name = validate_file_name(request.query_params.get("name", ""))
        path = Path(tempfile.mkdtemp(dir=self._upload_directory), name)
        try:
            with path.open("wb") as file:
                async for chunk in _stream_body(request, MAX_UPLOAD_BYTES, UPLOAD_LIMIT_MESSAGE):
                    file.write(chunk)
            yield path
        except DataError as error:
            raise DataError(hide_directory(str(error), path)) from None
        finally:
            if all(entry.upload_path != path for entry in list(self._session.catalog.entries.values())):
                shutil.rmtree(path.parent)

    async def _upload_data(self, request: Request) -> Response:
        async with self._receive_file(request) as path:
            with self._session.show_activity(f"Reading {path.name}…"):
                entry = await run_in_threadpool(DataEntry.from_upload, path)
            await self._call_locked(self._session.open_entry, entry)
        return _encode_response({"version": self._session.store.version})

    async def _predict_image(self, request: Request) -> Response:
        async with self._receive_file(request) as path:
            return _encode_response(
                await self._call_locked(self._call_with_model, predictions.predict_image_file, path)
            )

    async def _get_onnx(self, request: Request) -> Response:
        trainer = self._session.trainer
        body = await run_in_threadpool(trainer.call, partial(exports.encode_onnx, trainer))
        return Response(body, media_type="application/octet-stream")

    def _call_with_model(self, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        trainer = self._session.trainer
        return trainer.call(lambda: function(trainer.model, trainer.data, *arguments) | {"step": trainer.step})

    def get_example(self, index: int) -> dict[str, Any]:
        return self._call_with_model(predictions.describe_example, index)

    def predict_example(self, index: int) -> dict[str, Any]:
        """For the validation image at `index`."""
        data = self._session.data.dataset
        if not (data.is_images and data.validation):
            raise ValueError("The data has no images.")
        return self._call_with_model(predictions.predict_image, data.validation.x[[index % len(data.validation)]])

    def predict_row(self, cells: dict[str, str]) -> dict[str, Any]:
        return self._call_with_model(predictions.predict_row, cells)

    def format_program(self) -> dict[str, Any]:
        """Pauses, so that the page shows the scores that the program reproduces."""
        session = self._session
        if not session.trainer.has_ended:
            session.set_playing(False)
        return {"program": session.trainer.call(partial(program.format_program, session.trainer, session.data))}

    def save_run(self) -> dict[str, Any]:
        session = self._session
        with session.show_activity("Saving the run…"):
            path = session.trainer.call(partial(exports.save_run, session.trainer, session.data))
        return {"path": escape_surrogates(str(path))}
