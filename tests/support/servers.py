"""Real gateways and llama-servers, as child processes on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

from gateway.access.token_file import find_token
from gateway.settings import state_folder
from tests.support import lab
from tests.support.forked import ForkedCommand
from tests.support.ports import free_port
from tests.support.scripted_gguf import write_scripted_gguf

GATEWAY = str(Path(sys.executable).with_name("llama-gateway"))
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Go."}]
ANONYMOUS = {"x-api-key": ""}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def scripted(folder, name, reply, template="Qwen3.5-4B", **options):
    """A model that always says `reply`. `template` names a real template, or is Jinja source."""
    path = folder / f"{name}.gguf"
    write_scripted_gguf(
        path, reply, template if "{" in template else lab.template(template), **options
    )
    return path


def write_ini(folder, sections):
    sections = {"*": {"ctx-size": 8192, "threads": 1}} | sections
    lines = [
        line
        for name, keys in sections.items()
        for line in (f"[{name}]", *(f"{key} = {value}" for key, value in keys.items()))
    ]
    # A running gateway must never read half of it.
    draft = folder / "models.draft"
    draft.write_text("\n".join(lines) + "\n")
    return draft.replace(folder / "models.ini")


def cpu_seconds(process):
    """Unlike the clock, this does not run on while other programs have the cores."""
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def sse(text):
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]


def execute(argv, log, env):
    with log.open("a") as out:
        return subprocess.Popen(argv, stdout=out, stderr=out, env=env, start_new_session=True)


class Server:
    """A context manager around a process that answers /health.

    For a gateway with no keys, `http` sends the admin token. `ANONYMOUS` leaves it out.
    """

    health_path = "/health"

    def __init__(self, argv, log, env=None, port=None, start=execute):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = log
        argv = [str(word).replace("{port}", str(self.port)) for word in argv]
        log.touch()
        if GATEWAY in argv and "LLAMA_GATEWAY_STATE_DIR" not in (env or {}):
            # Tests share a state folder, and an earlier gateway may have had this port.
            for history in state_folder().glob(f"requests/*_{self.port}.sqlite*"):
                history.unlink()
        self.process = start(argv, log, os.environ | (env or {}))
        limits = httpx.Limits(max_keepalive_connections=0, max_connections=None)
        self.http = httpx.Client(
            base_url=self.url, timeout=60, limits=limits, trust_env=False, verify=False
        )

    def __enter__(self):
        try:
            wait_until(self._healthy)
        except BaseException:
            self.__exit__()
            raise
        self.token = find_token(state_folder(), "127.0.0.1", self.port, "127.0.0.1")
        if self.token:
            self.http.headers["x-api-key"] = self.token
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(40)
        finally:
            self.process.kill()
            self.http.close()

    def _healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get(self.health_path).status_code == 200
        except httpx.TransportError:
            return False

    def chat(self, model, messages=HELLO, **fields):
        return self.http.post(
            CHAT, json={"model": model, "messages": messages, "temperature": 0} | fields
        )


class GatewayServer(Server):
    """`start=execute` runs the installed command, for where its own start or memory matters."""

    def __init__(
        self, preset, *flags, build=lab.NEW_BUILD, env=None, port=None, start=ForkedCommand
    ):
        argv = [GATEWAY, "serve", "--models-preset", preset, "--port", "{port}", *flags]
        env = {"LLAMA_GATEWAY_LLAMA_SERVER": lab.llama_server(build)} | (env or {})
        if "LLAMA_GATEWAY_CACHE_DIR" not in env:
            env.setdefault("LLAMA_GATEWAY_SLOT_CACHE_MIB", "0")  # It would fill the user's own.
        log = preset.with_name(f"gateway-{time.monotonic_ns()}.log")
        super().__init__(argv, log, env, port, start)

    def openai(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def models(self):
        return {model["id"]: model for model in self.http.get("/v1/models").json()["data"]}

    def loaded(self):
        return {
            name for name, model in self.models().items() if model["status"]["value"] == "loaded"
        }

    def workers(self):
        """The llama-server processes that are running now."""
        gateway, found = psutil.Process(self.process.pid), []
        for child in gateway.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                argv = child.cmdline()
                # Between fork and exec, any child has the gateway's own command line.
                if "--port" in argv and argv != gateway.cmdline():
                    found.append(child)
        return found

    def metric(self, name, **labels):
        """The sum of the samples of `llama_gateway_<name>` that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value
            for s in samples
            if s.name == f"llama_gateway_{name}" and labels.items() <= s.labels.items()
        )


def llama_server(model, *flags, build=lab.NEW_BUILD, env=None, port=None):
    argv = [
        lab.llama_server(build),
        "-m",
        model,
        "-c",
        8192,
        "-np",
        1,
        "-t",
        1,
        "--port",
        "{port}",
        *flags,
    ]
    return Server(argv, model.with_suffix(".log"), env, port)
