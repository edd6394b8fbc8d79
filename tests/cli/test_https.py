"""HTTPS and a path prefix, together."""

import socket
import ssl
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection

import httpx
import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.settings import Settings
from tests.support.certificates import self_signed
from tests.support.ports import free_port
from tests.support.servers import (
    GATEWAY,
    GatewayServer,
    Server,
    scripted,
    sse,
    wait_until,
    write_ini,
)

PREFIX = "/api/llm"  # It starts as Ollama's routes do, whose errors have another shape.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def trust(site):
    return ssl.create_default_context(cafile=site[0])


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, site):
    folder = tmp_path_factory.mktemp("https")
    preset = write_ini(folder, {"m": {"model": scripted(folder, "m", "Hm.\n</think>\n\nHi.")}})
    flags = ["--ssl-cert-file", site[0], "--ssl-key-file", site[1], "--api-prefix", "api/llm/"]
    server = GatewayServer(preset, *flags, "--slow-client-seconds", 2)
    server.url = server.http.base_url = f"https://127.0.0.1:{server.port}{PREFIX}"
    with server:
        yield server


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def test_a_stream_the_banner_and_the_schema(gateway):
    chunks = sse(gateway.chat("m", stream=True).text)
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == "Hi."
    wait_until(lambda: f"curl {gateway.url}/v1/chat/completions" in gateway.log.read_text())
    assert gateway.http.get("/openapi.json").json()["servers"] == [{"url": PREFIX}]
    assert gateway.http.get("/admin/workers").status_code == 200


@pytest.mark.parametrize("headers", [{}, {"origin": "https://other.example"}])
def test_errors_keep_the_shape_of_their_api(gateway, headers):
    def error(path):
        return gateway.http.post(path, content="{", headers=headers).json()

    assert error("/v1/messages")["type"] == "error"
    assert isinstance(error("/api/chat")["error"], str)
    assert "param" in error("/v1/chat/completions")["error"]


def test_only_the_prefix_is_served_and_leads_to_the_console(gateway, trust):
    with httpx.Client(verify=trust, trust_env=False, follow_redirects=True) as client:
        page = client.get(gateway.url)
        assert page.url == f"{gateway.url}/" and "console/main.js" in page.text
        for path in ("/v1/models", f"{PREFIX}x/v1/models"):
            outside = client.get(page.url.join(path))
            assert outside.status_code == 404 and f"under {PREFIX}/" in outside.text


def test_commands_follow_the_same_variables_and_check_the_certificate(gateway, site):
    env = {
        "LLAMA_GATEWAY_PORT": str(gateway.port),
        "LLAMA_GATEWAY_API_PREFIX": PREFIX,
        "LLAMA_GATEWAY_SSL_CERT_FILE": str(site[0]),
    }
    assert "SSL_CERT_FILE" in CliRunner().invoke(main, ["ps"], env=env).stderr
    env["SSL_CERT_FILE"] = str(site[0])
    assert f"{gateway.url}/v1" in CliRunner().invoke(main, ["connect", "cline"], env=env).stdout


def test_a_client_that_stalls_in_its_handshake_or_its_headers_is_dropped(gateway, trust):
    with (
        connect(gateway.port) as mute,
        trust.wrap_socket(connect(gateway.port), server_hostname="localhost") as slow,
    ):
        slow.sendall(b"GET / HTTP/1.1\r\n")
        for client in (mute, slow):
            with suppress(ConnectionResetError):
                assert client.recv(1) == b""


def test_handshakes_count_as_connections_and_idle_clients_hold_no_drain(tmp_path, site, trust):
    argv = ["sh", "-c", 'ulimit -n 128; exec "$@"', "sh", GATEWAY, "serve", "--no-discover"]
    argv += [
        "--models-preset",
        write_ini(tmp_path, {"m": {"url": f"http://127.0.0.1:{free_port()}"}}),
    ]
    argv += ["--port", "{port}", "--ssl-cert-file", site[0], "--ssl-key-file", site[1]]
    argv += ["--drain-seconds", 600, "--slow-client-seconds", 600]
    server = Server(argv, tmp_path / "log")
    server.http.base_url = f"https://127.0.0.1:{server.port}"
    with server, ExitStack() as clients:
        idle = HTTPSConnection("127.0.0.1", server.port, context=trust)
        clients.enter_context(closing(idle)).request("GET", "/health")
        assert idle.getresponse().read()
        for _ in range(70):
            clients.enter_context(connect(server.port))
        assert server.chat("m").status_code == 503
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_bad_certificate_stops_the_start_with_its_cause(tmp_path, site):
    certificate, key = site
    locked = self_signed(tmp_path, "locked", passphrase="sesame")
    cases = {
        "needs both": (certificate, None),
        "--ssl-cert-file: cannot read": (tmp_path / "absent", key),
        "holds no certificate": (key, certificate),
        "holds no private key": (certificate, certificate),
        "has a passphrase": locked,
        "KEY_VALUES_MISMATCH": (locked[0], key),
    }
    for cause, (first, second) in cases.items():
        flags = [f"--ssl-cert-file={first}", *([f"--ssl-key-file={second}"] if second else [])]
        result = CliRunner().invoke(main, ["serve", *flags])
        assert result.exit_code and cause in result.stderr


@pytest.mark.parametrize("prefix", ["/a b", "/..", "/a?b", "https://host/a"])
def test_a_prefix_must_be_a_plain_path(prefix):
    with pytest.raises(ValueError, match="such as /llm"):
        Settings(api_prefix=prefix)
