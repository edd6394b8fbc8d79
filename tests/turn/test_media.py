"""Fetching a client's media from a URL."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.chat.errors import GatewayError
from gateway.chat.messages import Image
from gateway.turn import media

ANSWERS = {
    "/image": (200, {}, b"abc"),
    "/moved": (302, {"location": "/image"}, b"See there."),
    "/loop": (302, {"location": "/loop"}, b""),
    "/gone": (404, {}, b""),
    "/large": (200, {}, b"a" * 101),
    "/packed": (200, {"content-encoding": "gzip"}, b"abc"),
}


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/silent":
            self.rfile.read()
            return
        status, headers, body = ANSWERS[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", ["/image", "/moved"])
def test_a_fetched_part_holds_its_data(site, path):
    part = Image(site + path)
    assert asyncio.run(media.inline_media(part, True)) == "YWJj"
    assert part == Image("data:image/png;base64,YWJj")


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/gone", "404"), ("/loop", "redirects"), ("/large", "is over"), ("/packed", "compressed")],
)
def test_a_failed_fetch_names_its_cause(site, monkeypatch, path, cause):
    monkeypatch.setattr(media, "MAX_BYTES", 100)
    with pytest.raises(GatewayError, match=cause) as raised:
        asyncio.run(media.inline_media(Image(site + path), True))
    assert raised.value.status == 400


def test_a_fetch_has_a_deadline(site, monkeypatch):
    monkeypatch.setattr(media, "FETCH_SECONDS", 0.05)
    with pytest.raises(GatewayError, match="too long"):
        asyncio.run(media.inline_media(Image(f"{site}/silent"), True))
