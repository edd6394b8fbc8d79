"""A Hugging Face hub with the one repository `org/m`, which can stall or damage a file."""

import hashlib
import json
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
        name = self.path.partition("/resolve/main/")[2]
        if self.path == "/api/models/org/m":
            listing = {
                "id": "org/m",
                "sha": COMMIT,
                "siblings": [{"rfilename": file} for file in hub.files],
            }
            body = json.dumps(listing).encode()
        elif name in hub.files:
            body = hub.files[name]
        else:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", len(body) - start)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "HEAD":
            return
        if name == hub.stall:
            self.wfile.write(body[:-1000])
            hub.release.wait(60)
        else:
            self.wfile.write(body[::-1] if name == hub.damage else body[start:])

    do_HEAD = do_GET


@contextmanager
def local_hub(files):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.url = files, f"http://127.0.0.1:{server.server_port}"
    server.requests, server.stall, server.damage, server.release = [], None, None, threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.release.set()
        server.shutdown()
        server.server_close()
