"""A Hugging Face hub with the one repository `org/m`, which can misbehave and be pushed to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        if refusal := hub.before_answer(self.command, self.path):
            self.send_response(429)
            for header, value in (refusal | {"Content-Length": "0"}).items():
                self.send_header(header, value)
            self.end_headers()
            return
        listed = re.fullmatch(r"/api/models/org/m(?:/revision/(\w+))?", self.path)
        resolved = re.fullmatch(r"/org/m/resolve/(\w+)/(.+)", self.path)
        revision = (listed or resolved or [None, None])[1]
        commit = hub.commit if revision in (None, "main") else revision
        files = hub.files if commit == hub.commit else hub.history.get(commit, {})
        name = resolved[2] if resolved else ""
        if listed and files:
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": "org/m", "sha": commit, "siblings": siblings}).encode()
        elif name in files:
            body = files[name]
        else:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", len(body) - start)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "HEAD":
            return
        if name == hub.stall:
            self.wfile.write(body[:-1000])
            hub.release.wait(60)
        else:
            self.wfile.write(body[::-1] if name == hub.damage else body[start:])

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    commit = COMMIT

    def before_answer(self, method, path):
        """A test may replace this. If it returns headers, the answer is a 429 with them."""

    def push(self, files):
        self.history[self.commit] = self.files
        self.files, self.commit = files, f"{len(self.history):040}"


@contextmanager
def local_hub(files):
    server = Hub(("127.0.0.1", 0), Handler)
    server.history = {}
    server.files, server.url = files, f"http://127.0.0.1:{server.server_port}"
    server.requests, server.stall, server.damage, server.release = [], None, None, threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.release.set()
        server.shutdown()
        server.server_close()
