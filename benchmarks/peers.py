"""The servers that are compared, and what they cost."""

import contextlib
import functools
import json
import os
import platform
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from backends.programs.binaries import find_binary
from benchmarks.results import DIRECT, LITELLM, OURS, ROUTER
from gateway.settings import Settings
from tests.support.servers import GatewayServer, Server, execute, write_ini

LITELLM_VERSION, OLLAMA_VERSION = "1.108.22", "0.24.0"
# Its production advice, and nothing fetched at start.
LITELLM_ENV = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
# LiteLLM needs a key, so both proxies check one.
KEY = f"sk-{secrets.token_hex(32)}"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
Sections = dict[str, dict[str, object]]
# Small workers share few cores, so their maths libraries start no threads of their own.
ONE_THREAD = {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# The best install may be a GPU build, and the rows compare CPU work.
ON_CPU: dict[str, object] = {"device": "none"}


@functools.cache
def engine() -> str:
    """The llama-server that a user of this machine gets."""
    if found := find_binary(Settings().cache, os.environ.get("LLAMA_GATEWAY_LLAMA_SERVER")):
        return found
    raise SystemExit("No llama-server is installed; run `.venv/bin/llama-gateway install` first.")


def engine_name() -> str:
    """The version that it states and the install that it belongs to, without a local path."""
    said = subprocess.run([engine(), "--version"], check=True, capture_output=True, text=True)
    version = re.findall(r"^version: (.*)", said.stdout + said.stderr, re.MULTILINE)[0]
    program, cache = Path(engine()).resolve(), Settings().cache.folder.resolve()
    if program.is_relative_to(cache):
        return f"`{program.relative_to(cache)}` in the cache, version {version}"
    return f"a llama-server that the gateway did not install, version {version}"


def setup() -> str:
    """What a run's rows are measured on."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, no GPU in use. "
        f"Python {platform.python_version()}, LiteLLM {LITELLM_VERSION}, Ollama {OLLAMA_VERSION}. "
        f"The engine is {engine_name()}."
    )


class LiteLlm(Server):
    health_path = "/health/liveliness"


def litellm_program() -> Path:
    folder = Settings().cache.folder / f"litellm-{LITELLM_VERSION}"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-q", f"litellm[proxy]=={LITELLM_VERSION}"], check=True
        )
        (folder / "installed").touch()
    return folder / "bin/litellm"


def litellm(folder: Path, urls: dict[str, str]) -> Server:
    models = [
        {
            "model_name": name,
            "litellm_params": {
                "model": f"openai/{name}",
                "api_base": f"{url}/v1",
                "api_key": "none",
            },
        }
        for name, url in urls.items()
    ]
    config = folder / "litellm.yaml"
    config.write_text(
        json.dumps(
            {"model_list": models, "litellm_settings": {"telemetry": False, "set_verbose": False}}
        )
    )
    argv = [
        litellm_program(),
        "--config",
        config,
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "--telemetry",
        "False",
    ]
    return LiteLlm(argv, folder / "litellm.log", LITELLM_ENV | {"LITELLM_MASTER_KEY": KEY})


def router(folder: Path, sections: Sections, models_max: int = 0) -> Server:
    preset = _preset(folder, sections).rename(folder / "router.ini")
    argv = [engine(), "--models-preset", preset, "--models-max", models_max, "--port", "{port}"]
    return Server(argv, folder / "router.log", ONE_THREAD)


def ours(folder: Path, sections: Sections, models_max: int = 0) -> Server:
    env = gateway_env(folder) | ONE_THREAD
    if "tiny" in sections:  # It says one phrase over and over, which the gateway would cut short.
        sections = {**sections, "tiny": sections["tiny"] | {"stop-loops": "false"}}
    return GatewayServer(
        _preset(folder, sections), "--models-max", models_max, env=env, start=execute
    )


def as_installed(folder: Path, name: str, model: Path) -> Server:
    """The gateway with one model, and every worker setting but the device at its default."""
    preset = folder / "models.ini"
    preset.write_text(f"[{name}]\nmodel = {model}\ndevice = none\n")
    return GatewayServer(preset, env=gateway_env(folder), start=execute)


def gateway_env(folder: Path) -> dict[str, str]:
    return {
        "LLAMA_GATEWAY_CACHE_DIR": str(folder / "cache"),
        "LLAMA_GATEWAY_STATE_DIR": str(folder / "state"),
        "LLAMA_GATEWAY_API_KEY": KEY,
        "LLAMA_GATEWAY_LLAMA_SERVER": engine(),
    }


def _preset(folder: Path, sections: Sections) -> Path:
    placed = {name: keys if "url" in keys else ON_CPU | keys for name, keys in sections.items()}
    return write_ini(folder, placed)


def worker(folder: Path, name: str, keys: dict[str, object]) -> Server:
    options = {"threads": 1} | ON_CPU | keys
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    return Server([engine(), *flags, "--port", "{port}"], folder / f"{name}.log", ONE_THREAD)


@contextlib.contextmanager
def all_four(folder: Path, sections: Sections) -> Iterator[dict[str, dict[str, Server]]]:
    """By model, then by peer. The two proxies use the very worker that is measured directly."""
    with contextlib.ExitStack() as stack:
        direct = {
            name: stack.enter_context(worker(folder, name, keys)) for name, keys in sections.items()
        }
        urls = {name: server.url for name, server in direct.items()}
        fronts = {
            ROUTER: stack.enter_context(router(folder, sections)),
            LITELLM: stack.enter_context(litellm(folder, urls)),
            OURS: stack.enter_context(
                ours(folder, {name: {"url": url} for name, url in urls.items()})
            ),
        }
        yield {name: {DIRECT: server} | fronts for name, server in direct.items()}


def own_processes(server: Server) -> list[psutil.Process]:
    """A server with its helper processes, and without its workers."""
    process = psutil.Process(server.process.pid)
    return [
        process,
        *(child for child in process.children(recursive=True) if child.name() != "llama-server"),
    ]


def cpu_seconds(server: Server) -> float:
    return sum(map(_cpu_clock, own_processes(server)))


def whole_cpu_seconds(*servers: Server) -> float:
    """With their workers, and each process once."""
    parents = {psutil.Process(server.process.pid) for server in servers}
    children = {child for parent in parents for child in parent.children(recursive=True)}
    return sum(map(_cpu_clock, parents | children))


def _cpu_clock(process: psutil.Process) -> float:
    """Linux's CPU clock of a process, since the usual counters tick only every 10 ms."""
    return time.clock_gettime(~process.pid << 3 | 2)


def megabytes(server: Server) -> float:
    return sum(process.memory_info().rss for process in own_processes(server)) / 1e6
