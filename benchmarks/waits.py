"""How long an agent waits for its first token, with a real model."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.peers import ours, router, whole_cpu_seconds
from benchmarks.real_model import smol
from benchmarks.results import OURS, ROUTER, Part, Rounds, Sampler, Target
from benchmarks.traffic import send
from tests.support.cases import TOOLS
from tests.support.servers import Server

AFTER_A_TASK = Target(
    "after-task", "First token when the user speaks after a task", "s", ROUTER, 1 / 5, seconds=120
)
SUBAGENTS = Target(
    "subagents", "First token of three agents that start together", "s", ROUTER, 1 / 2, seconds=120
)
Message = dict[str, Any]
_sessions = count()


def listing(name: str, items: int) -> str:
    return " ".join(f"{name} {number} is blue." for number in range(items))


def first_token(server: Server, messages: list[Message]) -> float:
    body = {"model": "smol", "messages": messages, "tools": TOOLS, "max_tokens": 1}
    ((seconds, _),) = send(server, body)
    return seconds


def pause(server: Server) -> None:
    """Until the server has nothing more to do, as when a person reads its answer."""
    while True:
        before = whole_cpu_seconds(server)
        time.sleep(1)
        if whole_cpu_seconds(server) - before < 0.1:
            return


def after_a_task(server: Server) -> float:
    name = f"Task {next(_sessions)}, item"
    messages: list[Message] = [{"role": "user", "content": listing(name, 10)}]
    for step in range(4):
        call = {"id": f"c{step}", "function": {"name": "clock", "arguments": "{}"}}
        thought = listing(f"Thought {step}", 6)
        messages += [
            {
                "role": "assistant",
                "reasoning_content": thought,
                "tool_calls": [call | {"type": "function"}],
            },
            {"role": "tool", "tool_call_id": f"c{step}", "content": listing(name, 40)},
        ]
    first_token(server, messages)
    pause(server)
    answer = {"role": "assistant", "content": "Done."}
    return first_token(server, [*messages, answer, {"role": "user", "content": listing(name, 5)}])


def subagents(server: Server) -> float:
    system = {"role": "system", "content": listing(f"Team {next(_sessions)}, rule", 150)}
    tasks = [[system, {"role": "user", "content": listing(name, 10)}] for name in "ABC"]
    with ThreadPoolExecutor(len(tasks)) as threads:
        seconds = fmean(threads.map(lambda messages: first_token(server, messages), tasks))
    pause(server)
    return seconds


@contextlib.contextmanager
def waits(folder: Path) -> Iterator[dict[Target, Sampler]]:
    sections = {"smol": smol() | {"threads": 2, "ctx-size": 16384}}
    with router(folder, sections, 1) as theirs, ours(folder, sections, 1) as gateway:
        peers = {ROUTER: theirs, OURS: gateway}
        yield {AFTER_A_TASK: Rounds(peers, after_a_task), SUBAGENTS: Rounds(peers, subagents)}


PARTS = [Part([AFTER_A_TASK, SUBAGENTS], waits)]
