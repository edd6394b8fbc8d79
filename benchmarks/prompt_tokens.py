"""The prompt tokens that each server has processed in agent sessions, over a perfect cache's."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.beside_ollama import ollama
from benchmarks.peers import ONE_THREAD, engine
from benchmarks.results import OLLAMA, OURS, ROUTER, Part, Rounds, Sampler, Target
from tests.support import sessions, shaped_gguf
from tests.support.servers import CHAT, Server

Session = Callable[[sessions.Client], None]
SHAPE = "hybrid"
OLLAMA_SETTINGS = ("OLLAMA_MAX_LOADED_MODELS=1", "OLLAMA_DEBUG=1")
OLLAMA_RECIPE = "RENDERER qwen3.5\nPARSER qwen3.5\nPARAMETER num_ctx 32768\nPARAMETER num_thread 1"
OLLAMA_PROCESSED = re.compile(r'msg="loading cache slot" .* prompt=(\d+) .* remaining=(\d+)')
WHOLE_TOKENS = (*shaped_gguf.CONTROL, *shaped_gguf.WORDS, *sessions.THOUGHT)
WHOLE_TOKENS += (sessions.CALL, sessions.ANSWER)
TOKEN = re.compile(
    "|".join([*map(re.escape, sorted(WHOLE_TOKENS, key=len, reverse=True)), "."]), re.DOTALL
)


def row(name: str, work: str) -> Target:
    return Target(f"floor-{name}", work, "tokens over floor", None, 1.15, exact=True)


SESSIONS: dict[Target, Session] = {
    row("new-tasks", "New tasks with one system prompt"): sessions.new_tasks,
    row("swap", "Two agents on two models"): sessions.swap_agents,
    row("title", "A title request, then a swap"): sessions.swap_after_title,
    row("many-chats", "Six chats, swapping"): partial(sessions.swap_many_chats, rounds=2),
    row("restart", "A tool loop with two restarts"): sessions.restart,
}


class OllamaClient(sessions.Client):
    """Ollama renders prompts in its own way, so it has its own floor. It has no /tokenize."""

    def tokens_of(self, request: dict[str, Any]) -> list[str]:
        answer = self.post(CHAT, request | {"_debug_render_only": True})
        return TOKEN.findall(answer["_debug_info"]["rendered_template"])


def of_ollama(folder: Path, session: Session) -> float:
    sessions.write_preset(folder, SHAPE)
    recipes = {name: f'FROM "{folder / name}.gguf"\n{OLLAMA_RECIPE}' for name in sessions.REPLIES}
    with OllamaClient(lambda: ollama(folder, recipes, OLLAMA_SETTINGS)) as client:
        session(client)
        counts = OLLAMA_PROCESSED.findall((folder / "ollama.log").read_text())
        logged = [int(prompt) for prompt, _ in counts]
        last = len(client.tokens_of(client.requests[-1]))
        if len(logged) != len(client.requests) or logged[-1] != last:
            raise RuntimeError(f"Ollama logged prompts of {logged} tokens; the last has {last}")
        return sum(int(processed) for _, processed in counts) / client.floor()


def of_router(folder: Path, session: Session) -> float:
    def router(preset: Path, program: Path) -> Server:
        argv = [program, "--models-preset", preset, "--models-max", 1, "--port", "{port}"]
        return Server(argv, folder / "router.log", ONE_THREAD)

    return sessions.measure(folder, session, SHAPE, engine(), router)


def of_gateway(folder: Path, session: Session) -> float:
    return sessions.measure(folder, session, SHAPE, engine(), sessions.gateway)


@contextlib.contextmanager
def over_floor(folder: Path) -> Iterator[dict[Target, Sampler]]:
    def count(session: Session, peer: Callable[[Path, Session], float]) -> float:
        return peer(Path(tempfile.mkdtemp(dir=folder)), session)

    peers = {ROUTER: of_router, OLLAMA: of_ollama, OURS: of_gateway}
    yield {
        target: Rounds(peers, partial(count, session), warm_up=False)
        for target, session in SESSIONS.items()
    }


PARTS = [Part(list(SESSIONS), over_floor)]
