"""Chromium, and one real gateway for the tests that do not change its files."""

import json
import os
import shutil
import socket
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.pages import MARKUP, sign_in
from tests.support.openai_server import SAYS_HELLO, Handler, OpenAIServer
from tests.support.ports import free_port
from tests.support.servers import GatewayServer, scripted, write_ini

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
expect.set_options(timeout=60_000)


class Holding(Handler):
    """A reply with no finish stays open, which no real model does for as long as a test needs."""

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        chunks = self.server.chunks
        text = events(chunks)
        finished = chunks and chunks[-1]["choices"][0]["finish_reason"]
        self.send(
            200, (text + "data: [DONE]\n\n" if finished else text).encode(), "text/event-stream"
        )
        if not finished:
            self.server.open_connection = self.connection
            self.server.is_holding.set()
            self.rfile.read()
            self.server.hung_up.set()


class Remote(OpenAIServer):
    def go_on(self, *chunks):
        """Add to the reply that is being held open."""
        assert self.is_holding.wait(60)
        self.open_connection.sendall(events(chunks).encode())

    def end(self):
        self.open_connection.sendall(b"data: [DONE]\n\n")
        self.open_connection.shutdown(socket.SHUT_WR)

    def break_off(self):
        self.open_connection.shutdown(socket.SHUT_RDWR)


def events(chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


@pytest.fixture(scope="module")
def remote_server():
    with Remote([{"id": "remote"}]) as server:
        server.RequestHandlerClass = Holding
        yield server


@pytest.fixture
def remote(remote_server):
    """The server of the model `remote`, which sends its `chunks`."""
    remote_server.chunks, remote_server.hung_up = SAYS_HELLO, threading.Event()
    remote_server.is_holding = threading.Event()
    remote_server.bodies.clear()
    return remote_server


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, remote_server):
    folder = tmp_path_factory.mktemp("console")
    model = scripted(folder, "qwen", f"Pondering.\n</think>\n\n{MARKUP}")
    sections = {
        "qwen": {"model": model},
        "twin": {"model": model, "reasoning-format": "hidden"},
        "remote": {"url": remote_server.url},
        "failing": {"model": model, "cache-type-k": "f32", "lora": model, "fallback": "qwen"},
        "absent": {"model": folder / "absent.gguf"},
        "retired": {"model": folder / "retired.gguf", "fallback": "remote"},
        "away": {"url": f"http://127.0.0.1:{free_port()}"},
        "no-tls": {"url": remote_server.url.replace("http:", "https:")},
    }
    flags = ("--admin-key", "secret-ops", "--api-key", "secret-user", "--capture")
    with GatewayServer(write_ini(folder, sections), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def visit(browser):
    """Opens a gateway's page. A script's error or a breach of the page's policy fails the test."""
    errors, pages = [], []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def open_page(gateway, key="secret-ops", **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", note)
        assert "default-src 'none'" in page.goto(gateway.url).headers["content-security-policy"]
        if key:
            sign_in(page, key)
            expect(page.locator("#link")).to_have_text("live")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors
