"""Who is an admin of the Compose gateway, whose clients all come from a bridge."""

import ipaddress
import os
import select
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.deploy.stack import services
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, write_ini

pytestmark = pytest.mark.slow

BROWSERS = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
BROWSER = next(filter(None, BROWSERS), None)


def own_address():
    for addresses in psutil.net_if_addrs().values():
        for one in addresses:
            if one.family == socket.AF_INET and not ipaddress.ip_address(one.address).is_loopback:
                return one.address
    pytest.skip("needs an address other than loopback to stand for the bridge")


@contextmanager
def published(port):
    """A port on loopback whose clients reach `port` from another address, as under Docker."""
    bridge = (own_address(), 0)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            inner = socket.create_connection(("127.0.0.1", port), source_address=bridge)
            other = {inner: self.request, self.request: inner}
            with inner, suppress(ConnectionError):
                while True:
                    ready, *_ = select.select(other, [], [])[0]
                    if not (data := ready.recv(65536)):
                        return
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def from_the_host(folder, **variables):
    """The host's client of a gateway with the environment that Compose and the image give it."""
    env = {
        key: value
        for key, value in services(**variables)["gateway"]["environment"].items()
        if value
    }
    del env["LLAMA_GATEWAY_REDIS_URL"]
    preset = write_ini(
        folder, {"qwen": {"model": scripted(folder, "qwen", "Hm.\n</think>\n\nHi.")}}
    )
    with (
        GatewayServer(preset, "--host", "0.0.0.0", env=env) as gateway,
        published(gateway.port) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        client.token, client.log = gateway.token, gateway.log
        yield client


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    variables = {"LLAMA_GATEWAY_ALLOWED_HOSTS": "llm.example"}
    with from_the_host(tmp_path_factory.mktemp("published"), **variables) as client:
        yield client


def test_the_console_shows_workers_and_the_inspector_with_the_token(default):
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.goto(f"{default.base_url}/#token={default.token}")
        page.get_by_role("button", name="Load qwen").click()
        expect(page.locator("#cards .badge")).to_have_text("loaded", timeout=30_000)
        expect(page.locator("#limited")).to_be_hidden()
        default.post(CHAT, json={"model": "qwen", "messages": HELLO}).raise_for_status()
        page.get_by_role("link", name="Inspector").click()
        expect(page.locator("#view-inspector")).to_contain_text("qwen", timeout=30_000)


@pytest.mark.parametrize("host", ["127.0.0.1:8080", "LocalHost:8080", "localhost.", "[::1]:8080"])
def test_a_loopback_name_is_no_proof(default, host):
    assert default.get("/admin/workers", headers={"host": host}).status_code == 403
    assert default.get(
        "/admin/workers", headers={"host": host}, auth=("", default.token)
    ).is_success


@pytest.mark.parametrize(
    ("header", "value", "code"),
    [
        ("host", "rebound.example:8080", "host_not_allowed"),
        ("host", "localhost.rebound.example", "host_not_allowed"),
        ("host", "127.0.0.1.rebound.example", "host_not_allowed"),
        ("origin", "https://other.example", "origin_not_allowed"),
        ("origin", "http://127.0.0.1:3000", "origin_not_allowed"),
        ("sec-fetch-site", "cross-site", "origin_not_allowed"),
        ("host", "llm.example", "admin_only"),
    ],
)
def test_other_names_and_pages_are_refused(default, header, value, code):
    response = default.get("/admin/requests", headers={header: value})
    assert (response.status_code, response.json()["error"]["code"]) == (403, code)


def test_prometheus_still_scrapes_by_the_services_name(default):
    assert default.get("/metrics", headers={"host": "gateway:8080"}).status_code == 200


@pytest.mark.parametrize(("bind", "warns"), [("0.0.0.0", True), ("[::1]", False)])
def test_the_token_works_on_any_bind_and_only_a_public_one_warns(tmp_path, bind, warns):
    with from_the_host(tmp_path, BIND=bind) as client:
        assert client.get("/console/caller").json() == {"admin": False, "id": ""}
        assert client.get("/console/caller", auth=("", client.token)).json()["admin"]
        assert ("no API key" in client.log.read_text()) == warns


def test_with_keys_loopback_grants_nothing(tmp_path):
    with from_the_host(tmp_path, LLAMA_GATEWAY_API_KEY="user") as client:
        assert client.get("/admin/workers").status_code == 401
        assert client.get("/admin/workers", headers={"x-api-key": "user"}).status_code == 403
