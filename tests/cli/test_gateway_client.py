"""A command's HTTP, against a server whose bytes the test chooses."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from gateway.cli.main import main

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
