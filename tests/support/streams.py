"""Reading answers, and breaking a real worker's stream at a chosen token."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.servers import CHAT, HELLO, sse


def deltas(response, name="content"):
    chunks = sse(response.text)
    assert not [chunk for chunk in chunks if "error" in chunk], chunks[-1]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    return [choice["delta"][name] for choice in choices if choice["delta"].get(name)]


def text_of(response):
    """Of a chat that must have ended well, streamed or not."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"].startswith("text/event-stream"):
        return "".join(deltas(response))
    return response.json()["choices"][0]["message"]["content"]


def streamed_with_a_break(gateway, model, after_chunks, interrupt, messages=HELLO, **fields):
    """The chunks of a stream, in the middle of which `interrupt` is called."""
    body = {"model": model, "messages": messages, "temperature": 0, "stream": True} | fields
    chunks = []
    with gateway.http.stream("POST", CHAT, json=body) as response:
        for line in response.iter_lines():
            chunks += sse(line)
            if interrupt and len(chunks) >= after_chunks:
                interrupt()
                interrupt = None
    return chunks


def content_of(chunks):
    pieces = [choice["delta"].get("content") for chunk in chunks for choice in chunk["choices"]]
    return "".join(filter(None, pieces))


class Meddler(ThreadingHTTPServer):
    """Stands before a real llama-server. `meddle(path, events)` may change a stream's events."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = upstream
        self.meddle = lambda path, events: events
        self.bodies = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut_next_stream(self, after_events, error=None):
        """An `error` follows in the same write, so that one read has both."""

        def once(path, events):
            self.meddle = lambda path, events: events
            if error:
                last = b"data: %s\n\n" % json.dumps({"error": error}).encode()
                return [b"".join([*events[:after_events], last])]
            return events[:after_events]

        self.meddle = once


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with contextlib.suppress(OSError, httpx.HTTPError):
            answer = self.server.upstream.http.request(self.command, self.path, content=body)
            kind, parts = answer.headers["content-type"], [answer.content]
            if kind.startswith("text/event-stream"):
                self.server.bodies.append(json.loads(body))
                events = [event + b"\n\n" for event in answer.content.split(b"\n\n") if event]
                parts = self.server.meddle(self.path, events)
            self.send_response(answer.status_code)
            self.send_header("content-type", kind)
            self.end_headers()
            for part in parts:
                self.wfile.write(part)

    do_POST = do_GET

    def log_message(self, *_):
        pass
