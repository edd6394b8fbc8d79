"""The gateway and Ollama, each as installed, on one K-quant model."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import k_quant
from benchmarks.peers import OLLAMA_VERSION, as_installed
from benchmarks.results import OLLAMA, OURS, Part, Rounds, Sampler, Target
from benchmarks.traffic import timed_stream
from tests.support.servers import Server
from tests.support.tools import conda_tool

MODEL, REPLY_TOKENS = "random", 64
REPLY = Target("ollama-reply", "Q4_K_M reply", "tokens/s", OLLAMA, 1, at_least=True, seconds=120)
PROMPT = Target("ollama-prompt", "Q4_K_M prompt", "tokens/s", OLLAMA, 2, at_least=True, seconds=60)


class Ollama(Server):
    health_path = "/api/version"


@contextlib.contextmanager
def ollama(folder: Path, recipes: dict[str, str], more: Sequence[str] = ()) -> Iterator[Server]:
    """`recipes` has each model's Modelfile, and `more` has further settings."""
    program = conda_tool(f"ollama =={OLLAMA_VERSION} cpu*", "ollama")
    # An empty environment and a scratch home keep the user's own Ollama out of it.
    settings = [f"HOME={folder}", f"OLLAMA_MODELS={folder / 'models'}", "OLLAMA_NO_CLOUD=1"]
    settings += more

    def command(port: object, *words: object) -> list[str]:
        return ["env", "-i", *settings, f"OLLAMA_HOST=127.0.0.1:{port}", program, *map(str, words)]

    modelfile = folder / "Modelfile"
    with Ollama(command("{port}", "serve"), folder / "ollama.log") as server:
        if not server.http.get("/api/status").json()["cloud"]["disabled"]:
            raise RuntimeError("Ollama left its cloud features on, despite OLLAMA_NO_CLOUD")
        for name, recipe in recipes.items():
            modelfile.write_text(f"{recipe}\n")
            create = command(server.port, "create", name, "-f", modelfile)
            subprocess.run(create, check=True, capture_output=True)
        yield server


@dataclass(frozen=True)
class Speeds:
    prompt: float
    reply: float


class Asker:
    """Every asker sends the same series of requests."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._conversations = k_quant.conversations()

    def ask(self) -> Speeds:
        body = {
            "model": MODEL,
            "messages": next(self._conversations),
            "max_tokens": REPLY_TOKENS,
            "temperature": 0.8,
            "top_p": 0.95,
        }
        arrivals, usage = timed_stream(self._server, body)
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        done = (usage["prompt_tokens"], cached, usage["completion_tokens"], len(arrivals))
        asked = (k_quant.PROMPT_TOKENS, 0, REPLY_TOKENS, REPLY_TOKENS)
        if done != asked:
            raise RuntimeError(
                f"{self._server.log.name} did other work than was asked: its prompt tokens, "
                f"cached tokens, reply tokens and pieces of text are {done}, not {asked}"
            )
        return Speeds(
            prompt=k_quant.PROMPT_TOKENS / arrivals[0],
            reply=(REPLY_TOKENS - 1) / (arrivals[-1] - arrivals[0]),
        )


@contextlib.contextmanager
def speeds(folder: Path) -> Iterator[dict[Target, Sampler]]:
    model = k_quant.model()
    recipes = {MODEL: f'FROM "{model}"\nTEMPLATE """{k_quant.OLLAMA_TEMPLATE}"""'}
    with ollama(folder, recipes) as theirs, as_installed(folder, MODEL, model) as gateway:
        rounds = Rounds({OLLAMA: Asker(theirs), OURS: Asker(gateway)}, Asker.ask)
        yield {REPLY: rounds.field("reply"), PROMPT: rounds.field("prompt")}


PARTS = [Part([REPLY, PROMPT], speeds)]
