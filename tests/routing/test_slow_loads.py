"""Real workers of every kind that say "loading" for ever. `test_loads.py` has the time limits."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import lab
from tests.support.servers import (
    GatewayServer,
    Server,
    scripted,
    wait_until,
    write_ini,
)

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
# It logs each request, so it is never silent. As a router, it holds the request for its model.
LOADS_FOR_EVER = """\
import http.server, os, sys, time
if "--port" not in sys.argv:
    os.execv({real!r}, [{real!r}, *sys.argv[1:]])
ROUTER = {{"/props": b'{{"role": "router"}}', "/v1/models": b'{{"data": [{{"id": "m"}}]}}'}}
class Loading(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 503, b'{{"error": {{"message": "Loading model"}}}}'
        if self.path == "/up":
            status = 200
        elif "--router" in sys.argv:
            status, body = 200, ROUTER.get(self.path) or time.sleep(600)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[-1])), Loading).serve_forever()
"""


class Stuck(Server):
    health_path = "/up"

    def __init__(self, program, *flags):
        super().__init__([program, *flags, "--port", "{port}"], program.with_suffix(".log"))


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "stuck"
    path.write_text(f"#!{sys.executable}\n" + LOADS_FOR_EVER.format(real=lab.llama_server()))
    path.chmod(0o755)
    return path


@pytest.fixture
def model(tmp_path):
    return scripted(tmp_path, "spare", "From the spare.", TEMPLATE)


def state(gateway, name):
    return gateway.models()[name]["status"]["value"]


def unload(gateway, name):
    gateway.http.post("/models/unload", json={"model": name, "wait": True}).raise_for_status()


def test_an_unload_ends_each_kind_of_load_and_answers_its_requests(tmp_path, program, model):
    with Stuck(program) as plain, Stuck(program, "--router") as router:
        sections = {
            "attached": {"url": plain.url},
            "router": {"url": router.url},
            "command": {"cmd": f"{program} --port ${{PORT}}"},
            "started": {"model": model, "binary": program},
        }
        with (
            GatewayServer(write_ini(tmp_path, sections), "--hang-seconds", 1) as gateway,
            ThreadPoolExecutor(len(sections)) as threads,
        ):
            requests = {name: threads.submit(gateway.chat, name) for name in sections}
            wait_until(lambda: {state(gateway, name) for name in sections} == {"loading"})
            wait_until(lambda: len(gateway.workers()) >= 2)
            for name, request in requests.items():
                unload(gateway, name)
                assert request.result().json()["error"]["code"] == "model_unloaded"
                assert state(gateway, name) == "unloaded"
            assert gateway.workers() == []


def test_only_a_request_with_no_fallback_waits_out_a_slow_load(tmp_path, program, model):
    slow = Stuck(program)
    sections = {"slow": {"url": slow.url, "load-on-startup": "true"}, "spare": {"model": model}}
    sections["backed"] = {"extends": "slow", "fallback": "spare"}
    sections["spare"]["load-on-startup"] = "true"
    with slow, GatewayServer(write_ini(tmp_path, sections), "--hang-seconds", 1) as gateway:
        wait_until(lambda: gateway.loaded() == {"spare"})
        with ThreadPoolExecutor() as threads:
            patient = threads.submit(gateway.chat, "slow")
            wait_until(lambda: gateway.http.get("/admin/workers").json()["workers"][0]["queued"])
            assert gateway.chat("backed").json()["model"] == "spare"
            assert not patient.done()
            unload(gateway, "slow")
