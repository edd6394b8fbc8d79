"""A proxy to a real llama-server that stops a stream partway through its prompt."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class HeldPrompt(ThreadingHTTPServer):
    """Passes on the report that `after_tokens` are done, and nothing more until `released`.

    Each token is said to have taken a second, so that the time left does not run out in a test.
    """

    def __init__(self, worker_url, after_tokens):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.worker = httpx.Client(base_url=worker_url, timeout=60, trust_env=False)
        self.after_tokens, self.released = after_tokens, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()
        self.worker.close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = self.server.worker.request(self.command, self.path, content=body)
        self.send_response(answer.status_code)
        self.send_header("content-type", answer.headers["content-type"])
        self.end_headers()
        for line in answer.content.splitlines(keepends=True):
            if b'"prompt_progress"' in line:
                self.pass_on_report(json.loads(line.removeprefix(b"data: ")))
            else:
                self.wfile.write(line)

    def pass_on_report(self, event):
        report = event["prompt_progress"]
        report["time_ms"] = 1000 * report["processed"]
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        if report["processed"] == self.server.after_tokens:
            self.server.released.wait()

    do_GET = do_POST

    def log_message(self, *_):
        pass
