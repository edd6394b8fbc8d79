"""An OpenAI-compatible server that answers as it is told, for what real ones do only at times."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}], "usage": None}


SAYS_HELLO = [delta(content="Hello."), delta("stop")]


class OpenAIServer(ThreadingHTTPServer):
    """`answer` takes a request's body. It gives a list of chunks, or a status and an error.

    With `hangs_up`, it reads each POST and closes the connection.
    """

    def __init__(self, models, root="/v1"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{root}"
        self.models, self.root = models, root
        self.bodies = []
        self.hangs_up, self.posts = False, 0
        self.answer = lambda body: SAYS_HELLO

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.models is None:
            self.send(403, b'{"error": "Missing scopes: api.model.read"}')
        elif self.path == f"{self.server.root}/models":
            self.send(200, json.dumps({"data": self.server.models}).encode())
        else:
            self.send(404, b"Not here", "text/plain")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts += 1
        if self.server.hangs_up:
            return None
        if self.path.startswith(f"{self.server.root}/audio/"):
            return self.send(200, raw, "audio/wav")
        assert self.path.removeprefix(self.server.root) in ("/chat/completions", "/completions")
        self.server.bodies.append(json.loads(raw))
        match self.server.answer(json.loads(raw)):
            case (int(status), error):
                return self.send(status, json.dumps(error).encode())
            case chunks:
                text = "".join(f"data:{json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
                return self.send(200, f"{text}data: [DONE]\n\n".encode(), "text/event-stream")

    def send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("retry-after", "7")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
