"""Rows with a real model, SmolLM2-135M."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from backends.hub import fetch_files
from benchmarks.peers import DIRECT, OURS, ROUTER, Sections, all_four, ours, router
from benchmarks.results import Row, interleaved
from benchmarks.traffic import send, usage_of
from tests.support import lab
from tests.support.servers import HELLO, Server


def smol() -> dict[str, object]:
    """Under a known family's template, so that the gateway renders and parses."""
    model = fetch_files({"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]
    return {"model": model, "chat-template-file": lab.templates_dir() / "Qwen3.5-4B.jinja", "ctx-size": 8192}


def throughput(folder: Path, repeats: int) -> Iterator[Row]:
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
        return sum(usage_of(answer)["completion_tokens"] for _, answer in answers) / (time.perf_counter() - began)

    with all_four(folder, {"smol": smol() | {"parallel": 4}}) as peers:
        for streams, label in ((1, "1 stream"), (4, "4 streams")):
            samples = interleaved(peers["smol"], partial(speed, streams), repeats)
            yield Row(f"SmolLM2 speed, {label}", "tokens/s", samples, DIRECT, 0.98, at_least=True)


class Turns:
    """Conversations of 3,000 tokens that take turns, each with its model."""

    def __init__(self, server: Server, talks: list[tuple[str, list[dict[str, Any]]]]) -> None:
        self._server = server
        self._talks = cycle(talks)

    def take(self) -> float:
        model, messages = next(self._talks)
        ((seconds, answer),) = send(self._server, {"model": model, "messages": messages, "max_tokens": 8})
        assert usage_of(answer)["prompt_tokens"] >= 3000
        messages += [{"role": "assistant", "content": "Noted."}, *HELLO]
        return seconds


def swaps(folder: Path, repeats: int) -> Iterator[Row]:
    base = smol() | {"threads": 2}
    other = shutil.copy(str(base["model"]), folder / "other.gguf")

    def talk(colour: str) -> list[dict[str, Any]]:
        return [{"role": "user", "content": " ".join(f"Item {number} is {colour}." for number in range(390))}]

    def compare(work: str, sections: Sections, shared: bool, target: float) -> Row:
        with router(folder, sections, 1) as theirs, ours(folder, sections, 1) as gateway:
            peers = {}
            for name, server in ((ROUTER, theirs), (OURS, gateway)):
                first = talk("blue")
                peers[name] = Turns(server, list(zip(sections, (first, first if shared else talk("red")), strict=True)))
            # Everyone pays for a conversation's first turn. For the router, every turn is like the first.
            for _ in sections:
                peers[OURS].take()
            return Row(work, "s", interleaved(peers, Turns.take, min(repeats, 3), warm_up=False), ROUTER, target)

    profiles = {"think": base | {"reasoning": "on"}, "quick": base | {"reasoning": "off"}}
    yield compare("A turn that switches thinking on or off", profiles, True, 1 / 10)
    yield compare("A turn of two agents on two models", {"one": base, "two": base | {"model": other}}, False, 1 / 3)
