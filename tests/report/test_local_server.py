"""Access control and shutdown of the loopback server."""

import asyncio
import http.client
import socket
import threading
from contextlib import closing, suppress
from urllib.parse import urlparse

import pytest
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

import glassnet as gn
from glassnet import nn, report
from glassnet.report.local_server import LocalServer

pytestmark = pytest.mark.slow

ROUTES = [Route("/", lambda request: PlainTextResponse("private"), methods=["GET", "POST"])]


def send_request(server, path=None, method="GET", **headers):
    """Returns an open connection to `server`, on which the request has been sent."""
    url = urlparse(server.url)
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
    connection.request(method, path or url.path, headers=headers)
    return closing(connection)


def fetch_response(server, *args, **kwargs):
    with send_request(server, *args, **kwargs) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


@pytest.fixture(scope="module")
def server():
    with LocalServer(ROUTES) as server:
        yield server


def test_server_listens_on_loopback_and_sets_safe_headers(server):
    status, text, headers = fetch_response(server)
    assert (status, text) == (200, "private")
    assert server._server.servers[0].sockets[0].getsockname() == ("127.0.0.1", server.port)
    assert (headers["Cache-Control"], headers["X-Frame-Options"]) == ("no-store", "DENY")


@pytest.mark.parametrize("path", ["/", "/wrong/", "/%C3%A9/", "/%ff/"])
def test_request_without_token_is_not_found(server, path):
    status, text, _ = fetch_response(server, path)
    assert status == 404
    assert "full URL" in text


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # as through `ssh -L`
        ({"Host": "other.invalid"}, 403),
        ({"Host": "localhost.other.invalid"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
    ],
)
def test_host_and_origin_headers_are_checked(server, headers, expected_status):
    assert fetch_response(server, method="POST", **headers)[0] == expected_status


def test_unavailable_port_raises_clear_error(server):
    with pytest.raises(OSError, match=f"Port {server.port} is already in use"), LocalServer(ROUTES, server.port):
        pass
    with pytest.raises(ValueError, match="port must be between"):
        LocalServer(ROUTES, 70_000)


@pytest.mark.parametrize("chunk_size", [0, 1, 2**24], ids=["idle", "stream", "unread"])
def test_exit_closes_open_streams_without_logging(chunk_size, caplog):
    stream_started = threading.Event()

    async def generate_chunks():
        yield b"x" * chunk_size
        stream_started.set()
        await asyncio.Event().wait()

    with socket.socket() as client:
        with LocalServer([Route("/", lambda request: StreamingResponse(generate_chunks()))]) as server:
            client.connect(("127.0.0.1", server.port))
            client.sendall(f"GET {urlparse(server.url).path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert stream_started.wait(60)
        assert not server._thread.is_alive()
    assert not caplog.records


def test_watch_exits_during_long_poll_without_logging(caplog):
    with report.Watch(gn.Model(nn.Dense(2)), browser=False) as watch:
        version = fetch_response(watch)[2]["ETag"]
        long_poll = send_request(watch, **{"If-None-Match": version})
    with long_poll as connection, suppress(ConnectionError):  # the server may close before it responds
        assert connection.getresponse().status == 304
    assert not caplog.records


def test_foreground_server_returns_on_keyboard_interrupt(server, monkeypatch):
    def raise_interrupt(seconds):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("time.sleep", raise_interrupt)
        server.wait_until_interrupted()
    assert fetch_response(server)[0] == 200
