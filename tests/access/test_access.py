"""Keys, origins and limits."""

import contextlib
import json
import re
import socket
import subprocess

import httpx
import psutil
import pytest

from gateway.app import create_app
from gateway.core import Gateway
from gateway.presets.catalog import Catalog
from gateway.settings import Settings
from tests.support.servers import (
    CHAT,
    GATEWAY,
    HELLO,
    GatewayServer,
    scripted,
    wait_until,
    write_ini,
)

KEYS = """
ops: {key: secret-ops, admin: true}
user: {key: secret-user, models: [a]}
few: {key: secret-few, requests-per-minute: 2}
short: {key: secret-short, tokens-per-minute: 10}
single: {key: secret-single, concurrency: 1}
"""
ENDLESS = {"model": "endless", "messages": HELLO, "temperature": 0, "stream": True}


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    (folder / "keys.yaml").write_text(KEYS)
    words = " ".join(f"word{number}" for number in range(2000))
    endless = scripted(folder, "endless", words, "Qwen3-Coder", loop=True, piece_size=2000)
    a = {"model": scripted(folder, "a", "Hello there.", "Qwen3-Coder"), "alias": "first"}
    return write_ini(
        folder,
        {
            "a": a,
            "endless": {"stop-loops": "false", "model": endless, "ctx-size": 131072, "parallel": 2},
        },
    )


@pytest.fixture(scope="module")
def gateway(preset):
    flags = ("--keys-file", preset.with_name("keys.yaml"), "--slow-client-seconds", "1")
    with GatewayServer(preset, *flags, "--cors-origins", "https://app.example") as server:
        yield server


def key(name):
    return {"authorization": f"Bearer secret-{name}"}


def ask(gateway, name, model="a", **headers):
    return gateway.http.post(
        CHAT, json={"model": model, "messages": HELLO}, headers=key(name) | headers
    )


def test_only_health_and_the_page_need_no_key_and_admin_routes_refuse_an_ordinary_one(gateway):
    routes = create_app(Gateway(Settings(), Catalog())).routes
    calls = {
        (m, re.sub(r"\{.*\}", "x", route.path))
        for route in routes
        for m in route.methods - {"OPTIONS"}
    }
    public = {call for call in calls if gateway.http.request(*call).status_code != 401}
    console = {("GET", "/"), ("GET", "/console/x")}
    assert public == {("GET", "/health"), ("GET", "/v1/health"), ("HEAD", "/")} | console
    assert gateway.http.get("/v1/models", auth=("anyone", "secret-user")).status_code == 200

    def is_refused(method, path):
        # The answer of /models/sse never ends.
        with gateway.http.stream(method, path, headers=key("user")) as response:
            return response.status_code == 403

    refused = {path for method, path in calls if is_refused(method, path)}
    for_admins = ("/admin", "/upstream", "/models/load", "/models/unload")
    assert refused == {path for _, path in calls if path.startswith(for_admins)}
    assert len(refused) >= 4
    assert (
        gateway.http.get("/admin/workers", headers={"x-api-key": "secret-ops"}).status_code == 200
    )


def test_a_key_sees_and_uses_only_its_models(gateway):
    assert [ask(gateway, "user", model).status_code for model in ("FIRST", "endless")] == [200, 403]
    assert [
        model["id"] for model in gateway.http.get("/v1/models", headers=key("user")).json()["data"]
    ] == ["a"]


def test_rates_and_concurrency(gateway):
    assert [ask(gateway, "few").status_code for _ in range(3)] == [200, 200, 429]
    assert [ask(gateway, "short").status_code for _ in range(2)] == [200, 429]
    assert 0 < int(ask(gateway, "few").headers["retry-after"]) <= 60
    with gateway.http.stream("POST", CHAT, json=ENDLESS, headers=key("single")):
        assert ask(gateway, "single").status_code == 429
    wait_until(lambda: ask(gateway, "single").status_code == 200)


def test_a_web_page_cannot_drive_it(gateway):
    foreign = [
        {"host": "rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ]
    assert [ask(gateway, "ops", **headers).status_code for headers in foreign] == [403] * 4
    assert ask(gateway, "ops", origin=gateway.url).status_code == 200
    preflight = gateway.http.options(
        CHAT, headers={"origin": "https://app.example", "access-control-request-headers": "x-a"}
    )
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (
        204,
        "https://app.example",
    )


def test_a_worker_cannot_be_used_around_it_and_no_key_or_prompt_is_logged(gateway):
    response = gateway.http.post(
        CHAT,
        json={"model": "a", "messages": [{"role": "user", "content": "Zebras"}]},
        headers=key("user"),
    )
    for worker in gateway.workers():
        argv = worker.cmdline()
        assert (
            "secret" not in str([argv, worker.environ()])
            and worker.environ()["LLAMA_API_KEY"] not in argv
        )
        assert (
            httpx.post(
                f"http://127.0.0.1:{argv[-1]}/completion", json={"prompt": "x"}, trust_env=False
            ).status_code
            == 401
        )
    request_id = response.headers["x-request-id"]
    (line,) = wait_until(
        lambda: [line for line in gateway.log.read_text().splitlines() if request_id in line]
    )
    assert (json.loads(line)["key"], json.loads(line)["outcome"]) == ("user", "ok")
    assert "secret" not in gateway.log.read_text() and "Zebras" not in gateway.log.read_text()


def test_oversized_requests_and_a_client_that_stops_reading_leave_memory_flat(gateway):
    def connect(headers, body=b""):
        client = socket.create_connection(("127.0.0.1", gateway.port))
        start = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\nx-api-key: secret-ops\r\n"
        client.sendall(f"{start}{headers}\r\n\r\n".encode() + body)
        return client

    ask(gateway, "ops")
    process = psutil.Process(gateway.process.pid)
    # Log probabilities make the stream large enough to fill the kernel's buffers soon.
    body = json.dumps(ENDLESS | {"logprobs": True, "top_logprobs": 100}).encode()
    before = process.memory_info().rss
    with connect(f"content-length: {len(body)}", body):
        with connect(f"content-length: {1 << 30}") as client:
            assert b" 413 " in client.recv(100)
        sent = 0
        with connect("transfer-encoding: chunked") as client, contextlib.suppress(OSError):
            while sent < 1024:
                client.sendall(b"100000\r\n" + b" " * (1 << 20) + b"\r\n")
                sent += 1
        assert 64 <= sent < 100
        for depth in (200, 10_000):
            deep = gateway.http.post(
                CHAT, content='{"a":' + "[" * depth + "]" * depth + "}", headers=key("ops")
            )
            assert deep.status_code == 400 and "128" in deep.text
        many = gateway.http.post(
            CHAT, json={"model": "a", "messages": HELLO * 20_001}, headers=key("ops")
        )
        assert "20,000" in many.text and ask(gateway, "ops").status_code == 200
        wait_until(lambda: "slow_client" in gateway.log.read_text())
    assert process.memory_info().rss - before < 100 << 20


def test_a_broken_keys_file_is_named_and_not_quoted(preset, tmp_path):
    (tmp_path / "keys.yaml").write_text("team: {key: secret-team, rpm: 5}")
    argv = [
        GATEWAY,
        "serve",
        "--port",
        "0",
        "--models-preset",
        preset,
        "--keys-file",
        tmp_path / "keys.yaml",
    ]
    stderr = subprocess.run(argv, capture_output=True, text=True, timeout=60).stderr
    assert "`rpm`" in stderr and "secret-team" not in stderr
