"""A relay that gives a worker's tokens a fixed rate.

A scripted model slows down as its reply grows, and the gateway pays for each read more than for
each token. Without the relay, a short reply's tokens would share reads and a long one's would not.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import Server

TOKENS_PER_SECOND = 500


@contextlib.contextmanager
def paced(worker: Server) -> Iterator[str]:
    """The relay's URL. It takes each answer whole, and then passes it on event by event."""

    class Relay(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = worker.http.request(self.command, self.path, content=body)
            self.send_response_only(answer.status_code)
            self.send_header("content-type", answer.headers["content-type"])
            self.end_headers()
            *events, rest = answer.content.split(b"\n\n")
            due = time.perf_counter()
            with contextlib.suppress(ConnectionError):
                for event in events:
                    self.wfile.write(event + b"\n\n")
                    # After a delay it does not catch up, which would send tokens in a burst.
                    due = max(due, time.perf_counter()) + 1 / TOKENS_PER_SECOND
                    time.sleep(max(due - time.perf_counter(), 0))
                self.wfile.write(rest)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()
