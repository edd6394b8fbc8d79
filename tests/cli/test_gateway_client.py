"""A command's HTTP, against a server whose bytes the test chooses."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.presets.catalog import Catalog

REQUEST_ID = "0a" * 12
TEXT = "a\u2028b\x85c"
CHUNK = f'data: {{"choices": [{{"delta": {{"content": "{TEXT}"}}}}]}}\n\n'.encode()


@pytest.fixture
def chat():
    """Runs `chat` against a server that gives one answer."""

    def run(status, body, missing_bytes=0):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                # A request that is meant for a proxy names the whole URL.
                self.send_response(status if self.path.startswith("/") else 502)
                self.send_header("x-request-id", REQUEST_ID)
                self.send_header("content-length", str(len(body) + missing_bytes))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.handle_request, daemon=True).start()
            env = {"http_proxy": url, "no_proxy": None, "NO_PROXY": None}
            return CliRunner().invoke(main, ["chat", "m", "hi", "--url", url], env=env)

    return run


def test_a_stream_takes_no_proxy_and_breaks_only_at_newlines(chat):
    result = chat(200, b": keep-alive\n\n" + CHUNK * 2 + b"data: [DONE]\n\n")
    assert (result.exit_code, result.output) == (0, f"{TEXT}{TEXT}\n")


def test_a_stream_that_breaks_off_is_an_error(chat):
    result = chat(200, CHUNK, missing_bytes=10)
    assert result.exit_code == 1 and "broke off" in result.output


def test_a_refusal_shows_its_message_and_where_the_key_goes(chat):
    result = chat(401, b'{"error": {"message": "No \\u001b key."}}')
    assert result.exit_code == 1
    assert r"No \x1b key. Commands read their key from" in result.output
    assert "answered 503" in chat(503, b"<html>").output


@pytest.fixture
def on_the_port(tmp_path):
    """Runs a command while a server that gives one answer has the gateway's port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            server.methods.append(self.command)
            self.send_response(200 if self.path == "/health" else server.status)
            if server.request_id:
                self.send_header("x-request-id", server.request_id)
            self.end_headers()
            self.wfile.write(b'{"prompt": "", "error": {"message": "Refused."}}')

        do_POST = do_GET

        def log_message(self, *_):
            pass

    def run(command, status, request_id=None):
        server.status, server.request_id, server.methods = status, request_id, []
        (tmp_path / "m.ini").write_text(f"[mine]\nurl = http://127.0.0.1:{server.server_port}\n")
        words = command.replace("URL", f"http://127.0.0.1:{server.server_port}").split()
        env = {
            "LLAMA_GATEWAY_URL": None,
            "LLAMA_GATEWAY_PORT": str(server.server_port),
            "LLAMA_GATEWAY_MODELS_PRESET": str(tmp_path / "m.ini") if words == ["ls"] else None,
        }
        result = CliRunner().invoke(main, words, input='{"messages": []}', env=env)
        return result, server.methods

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(("status", "request_id"), [(404, None), (401, None), (200, "req-1")])
def test_another_server_on_the_port_counts_as_no_gateway(on_the_port, status, request_id):
    result, _ = on_the_port("ls", status, request_id)
    assert result.exit_code == 0 and "mine" in result.output


def test_render_does_without_another_server(on_the_port, monkeypatch):
    async def explain(*_):
        return {"dialect": "own", "kwargs": {}, "prompt": "Made here."}

    monkeypatch.setattr("gateway.cli.render._explain", explain)
    monkeypatch.setattr("gateway.cli.render.decode", dict)
    assert on_the_port("render m", 200)[0].stdout == "Made here."


@pytest.mark.parametrize("command", ["ps", "unload m", "chat m hi", "requests", "probe m"])
def test_another_server_is_named_as_such_and_is_told_nothing(on_the_port, command):
    result, methods = on_the_port(command, 200)
    assert result.exit_code == 1 and "is not llama-gateway" in result.output
    assert "POST" not in methods


@pytest.mark.parametrize("command", ["ls --url URL", "render m --url URL"])
def test_another_server_at_a_named_address_is_an_error(on_the_port, command):
    assert "is not llama-gateway" in on_the_port(command, 200)[0].output


def test_a_gateway_is_known_behind_keys_and_behind_a_proxy(on_the_port):
    assert "read their key from" in on_the_port("ls", 401, REQUEST_ID)[0].output
    assert "Refused." in on_the_port("ps --url URL", 403, "the-proxys-own")[0].output


def test_pull_fails_if_the_gateway_does_not_then_serve_the_model(on_the_port, monkeypatch):
    monkeypatch.setattr("gateway.cli.library.configured_catalog", lambda _: Catalog())
    monkeypatch.setattr("gateway.cli.library.fetch_files", lambda *_: {"model": "m.gguf"})
    result, _ = on_the_port("pull u/r", 409, REQUEST_ID)
    assert result.exit_code == 1 and "Next" not in result.output
    assert "serve, and then" in on_the_port("pull u/r", 404)[0].output
