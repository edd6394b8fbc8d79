"""The servers that are compared, and what they cost."""

import contextlib
import json
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from backends.cache import cache_dir
from tests.support import lab
from tests.support.servers import GatewayServer, Server, write_ini

DIRECT, ROUTER, LITELLM, OURS = "llama-server", "router", "LiteLLM", "llama-gateway"
LITELLM_VERSION = "1.108.22"
# Its production advice, and nothing fetched at start.
LITELLM_ENV = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
# LiteLLM needs a key, so both proxies check one.
KEY = f"sk-{secrets.token_hex(32)}"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
Sections = dict[str, dict[str, object]]


class LiteLlm(Server):
    health_path = "/health/liveliness"


def litellm_program() -> Path:
    folder = cache_dir() / f"litellm-{LITELLM_VERSION}"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", f"litellm[proxy]=={LITELLM_VERSION}"], check=True)
        (folder / "installed").touch()
    return folder / "bin/litellm"


def litellm(folder: Path, urls: dict[str, str]) -> Server:
    models = [
        {"model_name": name, "litellm_params": {"model": f"openai/{name}", "api_base": f"{url}/v1", "api_key": "none"}}
        for name, url in urls.items()
    ]
    config = folder / "litellm.yaml"
    config.write_text(
        json.dumps({"model_list": models, "litellm_settings": {"telemetry": False, "set_verbose": False}})
    )
    argv = [litellm_program(), "--config", config, "--host", "127.0.0.1", "--port", "{port}", "--telemetry", "False"]
    return LiteLlm(argv, folder / "litellm.log", LITELLM_ENV | {"LITELLM_MASTER_KEY": KEY})


def router(folder: Path, sections: Sections, models_max: int = 0) -> Server:
    preset = write_ini(folder, sections).rename(folder / "router.ini")
    argv = [lab.llama_server(), "--models-preset", preset, "--models-max", models_max, "--port", "{port}"]
    return Server(argv, folder / "router.log")


def ours(folder: Path, sections: Sections, models_max: int = 0) -> Server:
    env = {"LLAMA_GATEWAY_CACHE_DIR": str(folder / "cache"), "LLAMA_GATEWAY_API_KEY": KEY}
    return GatewayServer(write_ini(folder, sections), "--models-max", models_max, env=env)


@contextlib.contextmanager
def all_four(folder: Path, sections: Sections) -> Iterator[dict[str, dict[str, Server]]]:
    """By model, then by peer. The two proxies use the very worker that is measured directly."""
    with contextlib.ExitStack() as stack:
        direct = {}
        for name, keys in sections.items():
            flags = [word for key, value in ({"threads": 1} | keys).items() for word in (f"--{key}", value)]
            direct[name] = stack.enter_context(
                Server([lab.llama_server(), *flags, "--port", "{port}"], folder / f"{name}.log")
            )
        urls = {name: server.url for name, server in direct.items()}
        fronts = {
            ROUTER: stack.enter_context(router(folder, sections)),
            LITELLM: stack.enter_context(litellm(folder, urls)),
            OURS: stack.enter_context(ours(folder, {name: {"url": url} for name, url in urls.items()})),
        }
        yield {name: {DIRECT: server} | fronts for name, server in direct.items()}


def own_processes(server: Server) -> list[psutil.Process]:
    """A server with its helper processes, and without its workers."""
    process = psutil.Process(server.process.pid)
    return [process, *(child for child in process.children(recursive=True) if child.name() != "llama-server")]


def cpu_seconds(server: Server) -> float:
    """From Linux's CPU clock of each process, since the usual counters tick only every 10 ms."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in own_processes(server))


def megabytes(server: Server) -> float:
    return sum(process.memory_info().rss for process in own_processes(server)) / 1e6
