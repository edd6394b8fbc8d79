"""A llama-server that says what a script tells it to: `director.py SCRIPT_FILE ARGS... --port N`.

It runs the real one on another port, and relays each request. To a turn it adds a grammar that
allows only the script's reply. `directed_model.py` writes the script and reads the turns.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

THOUGHT = "I know what to do next.\n</think>\n\n"


class Director(BaseHTTPRequestHandler):
    script = None
    lock = threading.Lock()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # To the gateway, a worker that is not up then looks as it does without a relay.
        with suppress(ConnectionError):
            # A request for no tokens only makes a checkpoint or reads ahead.
            if self.path == "/completion" and json.loads(body).get("n_predict") != 0:
                body = json.dumps(self._directed(json.loads(body)))
            with closing(self._ask(self.command, self.path, body)) as answer:
                self.send_response(answer.status)
                self.send_header("content-type", answer.getheader("content-type", "text/plain"))
                self.end_headers()
                while chunk := answer.read1():
                    self.wfile.write(chunk)

    do_GET = do_POST

    def log_message(self, *_):
        pass

    def _ask(self, method, path, body):
        worker = HTTPConnection("127.0.0.1", self.script["port"])
        key = self.headers.get("authorization", "")
        worker.request(method, path, body, {"authorization": key, "connection": "close"})
        return worker.getresponse()

    def _tokens(self, text):
        body = json.dumps({"content": text, "parse_special": True})
        return json.load(self._ask("POST", "/tokenize", body))["tokens"]

    def _directed(self, request):
        prompt = request["prompt"]
        turn = {"prompt": prompt, "tokens": self._tokens(prompt)}
        with self.lock, open(self.script["turns"], "a") as turns:
            turn["reply"], turn["is_aside"] = self._reply(prompt)
            print(json.dumps(turn), file=turns)
        reply = self._tokens(THOUGHT * prompt.endswith("<think>\n") + turn["reply"])
        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in reply)
        return request | {"grammar": grammar, "grammar_lazy": False, "grammar_triggers": []}

    def _reply(self, prompt):
        since_last_reply = prompt.split("<|im_start|>assistant")[-2].partition("<|im_end|>")[2]
        for cue, reply in self.script["asides"].items():
            if cue in (since_last_reply if "<tools>" in prompt else prompt):
                return reply, True
        replies = self.script["replies"]
        if replies and isinstance(replies[0], dict):
            if replies[0]["until"] not in prompt:
                time.sleep(1)
                return replies[0]["repeat"], False
            replies.pop(0)
        return replies.pop(0) if replies else "The script has ended.", False


def main(script_file, *args):
    script = Director.script = json.loads(Path(script_file).read_text())
    if "--port" not in args:
        os.execv(script["program"], [script["program"], *args])
    *args, port = args
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Director) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.exit(subprocess.call([script["program"], *args, str(script["port"])]))


if __name__ == "__main__":
    main(*sys.argv[1:])
