"""Rows with a real model, SmolLM2-135M."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from backends.hub.fetch import fetch_files
from benchmarks.peers import Sections, all_four, ours, router
from benchmarks.results import DIRECT, OURS, ROUTER, Part, Rounds, Sampler, Target
from benchmarks.traffic import send, usage_of
from gateway.settings import Settings
from tests.support import lab
from tests.support.servers import HELLO, Server

ONE_STREAM = Target("one-stream", "SmolLM2, 1 stream", "tokens/s", DIRECT, 0.98, at_least=True)
FOUR_STREAMS = Target("four-streams", "SmolLM2, 4 streams", "tokens/s", DIRECT, 0.98, at_least=True)
THINKING = Target(
    "thinking-switch",
    "A turn that switches thinking by model name (a router's client could send kwargs instead)",
    "s",
    ROUTER,
    1 / 10,
)
TWO_MODELS = Target("model-swap", "A turn of two agents on two models", "s", ROUTER, 1 / 3)


def smol() -> dict[str, object]:
    """Under a known family's template, so that the gateway renders and parses."""
    model = fetch_files(Settings().cache, {"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})[
        "model"
    ]
    return {
        "model": model,
        "chat-template-file": lab.templates_dir() / "Qwen3.5-4B.jinja",
        "ctx-size": 8192,
    }


@contextlib.contextmanager
def throughput(folder: Path) -> Iterator[dict[Target, Sampler]]:
    messages = [{"role": "user", "content": "Tell a long story about a lighthouse."}]
    body = {
        "model": "smol",
        "messages": messages,
        "max_tokens": 48,
        "stream": True,
        "stream_options": {"include_usage": True},
    }

    def speed(streams: int, server: Server) -> float:
        began = time.perf_counter()
        answers = send(server, body, streams, streams)
        return sum(usage_of(answer)["completion_tokens"] for _, answer in answers) / (
            time.perf_counter() - began
        )

    with all_four(folder, {"smol": smol() | {"parallel": 4}}) as peers:
        yield {
            ONE_STREAM: Rounds(peers["smol"], partial(speed, 1)),
            FOUR_STREAMS: Rounds(peers["smol"], partial(speed, 4)),
        }


class Turns:
    """Conversations of 3,000 tokens that take turns, each with its model."""

    def __init__(self, server: Server, talks: list[tuple[str, list[dict[str, Any]]]]) -> None:
        self._server = server
        self._talks = cycle(talks)

    def take(self) -> float:
        model, messages = next(self._talks)
        ((seconds, answer),) = send(
            self._server, {"model": model, "messages": messages, "max_tokens": 8}
        )
        assert usage_of(answer)["prompt_tokens"] >= 3000
        messages += [{"role": "assistant", "content": "Noted."}, *HELLO]
        return seconds


def talk(colour: str, items: int = 390) -> list[dict[str, Any]]:
    text = " ".join(f"Item {number} is {colour}." for number in range(items))
    return [{"role": "user", "content": text}]


@contextlib.contextmanager
def turns(folder: Path, sections: Sections, colours: tuple[str, str]) -> Iterator[Sampler]:
    """Each section talks about its colour. Sections of one colour share a conversation."""
    with router(folder, sections, 1) as theirs, ours(folder, sections, 1) as gateway:
        peers = {}
        for name, server in ((ROUTER, theirs), (OURS, gateway)):
            talks = {colour: talk(colour) for colour in colours}
            pairs = zip(sections, colours, strict=True)
            peers[name] = Turns(server, [(model, talks[colour]) for model, colour in pairs])
        # Everyone pays for a conversation's first turn. For the router, every turn is like that.
        for _ in sections:
            peers[OURS].take()
        yield Rounds(peers, Turns.take, warm_up=False)


@contextlib.contextmanager
def thinking_switch(folder: Path) -> Iterator[dict[Target, Sampler]]:
    base = smol() | {"threads": 2}
    profiles = {"think": base | {"reasoning": "on"}, "quick": base | {"reasoning": "off"}}
    with turns(folder, profiles, ("blue", "blue")) as sampler:
        yield {THINKING: sampler}


@contextlib.contextmanager
def model_swap(folder: Path) -> Iterator[dict[Target, Sampler]]:
    base = smol() | {"threads": 2}
    other = shutil.copy(str(base["model"]), folder / "other.gguf")
    with turns(folder, {"one": base, "two": base | {"model": other}}, ("blue", "red")) as sampler:
        yield {TWO_MODELS: sampler}


PARTS = [
    Part([ONE_STREAM, FOUR_STREAMS], throughput),
    Part([THINKING], thinking_switch),
    Part([TWO_MODELS], model_swap),
]
