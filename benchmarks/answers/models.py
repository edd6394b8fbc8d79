"""The real models, which are downloaded and converted once, and the servers that run them."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from backends.cache import locked
from backends.hub.fetch import fetch_files
from benchmarks.beside_ollama import ollama
from benchmarks.peers import AUTHORIZATION, engine, gateway_env
from benchmarks.results import OLLAMA, ROUTER
from gateway.settings import Settings
from tests.support import lab
from tests.support.servers import GatewayServer, Server

NAME, CONTEXT = "m", 8192


class Model(NamedTuple):
    repository: str
    quantisation: str

    @property
    def name(self) -> str:
        return f"{self.repository.partition('/')[2]} {self.quantisation}"

    def file(self) -> Path:
        cache = Settings().cache
        if self.quantisation == "Q8_0":
            return Path(fetch_files(cache, {"hf-repo": self.repository})["model"])
        path = cache.folder / "benchmark" / f"{self.name.replace(' ', '-')}.gguf"
        with locked(path):
            if not path.exists():
                whole = fetch_files(cache, {"hf-repo": f"{self.repository}:F16"})["model"]
                quantize = Path(lab.llama_server(lab.CONDA_BUILD)).with_name("llama-quantize")
                partial = path.with_suffix(".partial")
                command = [quantize, whole, partial, self.quantisation]
                subprocess.run(list(map(str, command)), check=True, capture_output=True)
                partial.rename(path)
        return path


GRANITE = Model("ibm-granite/granite-4.0-350m", "Q8_0")
SMOLLM3 = Model("HuggingFaceTB/SmolLM3-3B", "Q4_0")
SMOLLM2 = Model("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q8_0")


@contextlib.contextmanager
def serving(peer: str, model: Path, folder: Path, keys: Sequence[str]) -> Iterator[Server]:
    """Each server has its default settings, but for the context's size. `keys` are preset lines."""
    if peer == OLLAMA:
        with ollama(folder, {NAME: f'FROM "{model}"\nPARAMETER num_ctx {CONTEXT}'}) as server:
            yield server
        return
    preset = folder / "models.ini"
    lines = [f"[{NAME}]", f"model = {model}", f"ctx-size = {CONTEXT}", "device = none", *keys]
    preset.write_text("\n".join(lines) + "\n")
    if peer == ROUTER:
        argv = [engine(), "--models-preset", preset, "--port", "{port}"]
        server = Server(argv, folder / "router.log")
    else:
        server = GatewayServer(preset, env=gateway_env(folder))
    with server:
        server.http.headers.update(AUTHORIZATION)
        yield server
