"""Workers of every kind that say "loading" for ever."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import lab
from tests.support.servers import (
    GatewayServer,
    Server,
    llama_server,
    scripted,
    wait_until,
    write_ini,
)
from tests.support.streams import text_of

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
IMPATIENT = ("--hang-seconds", 2, "--stall-seconds", 2)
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


@pytest.fixture(params=["attached", "router", "replicas", "command", "started"])
def stuck(request, program, model):
    """The keys of a section."""
    with Stuck(program) as plain, Stuck(program, "--router") as router:
        yield {
            "attached": {"url": plain.url},
            "router": {"url": router.url},
            "replicas": {"url": f"{plain.url}, {router.url}"},
            "command": {"cmd": f"{program} --port ${{PORT}}"},
            "started": {"model": model, "binary": program},
        }[request.param]


def state(gateway, name):
    return gateway.models()[name]["status"]["value"]


def unload(gateway, name):
    gateway.http.post("/models/unload", json={"model": name, "wait": True}).raise_for_status()


def test_requests_give_up_and_the_fallback_gets_the_room(tmp_path, stuck, model):
    with llama_server(model) as spare:
        sections = {"stuck": stuck, "backed": {"extends": "stuck", "fallback": "spare"}}
        sections |= {"spare": {"url": spare.url}, "other": {"model": model}}
        preset = write_ini(tmp_path, sections)
        with GatewayServer(preset, *IMPATIENT, "--models-max", 1) as gateway:
            wait_until(lambda: gateway.chat("spare").status_code == 200)
            error = gateway.chat("stuck").json()["error"]
            assert error["code"] in ("model_loading", "model_load_failed")
            assert text_of(gateway.chat("backed")) == "From the spare."
            # On a busy machine, this load too may outlast the limit.
            wait_until(lambda: gateway.chat("other").status_code == 200)


def test_an_unload_ends_the_load_and_answers_its_requests(tmp_path, stuck):
    preset = write_ini(tmp_path, {"stuck": stuck})
    with GatewayServer(preset, "--hang-seconds", 1) as gateway, ThreadPoolExecutor() as threads:
        request = threads.submit(gateway.chat, "stuck")
        wait_until(lambda: state(gateway, "stuck") == "loading")
        unload(gateway, "stuck")
        assert request.result().json()["error"]["code"] == "model_unloaded"
        assert (state(gateway, "stuck"), gateway.workers()) == ("unloaded", [])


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


def test_one_stuck_replica_holds_up_neither_an_unload_nor_an_edit(tmp_path, program, model):
    with Stuck(program) as stuck, llama_server(model) as sound:
        sections = {"a": {"url": f"{stuck.url}, {sound.url}"}}
        with GatewayServer(write_ini(tmp_path, sections)) as gateway:
            assert text_of(gateway.chat("a")) == "From the spare."
            unload(gateway, "a")
            assert text_of(gateway.chat("a")) == "From the spare."
            write_ini(tmp_path, {"a": {"model": model}})
            wait_until(lambda: gateway.workers() and gateway.loaded() == {"a"})
