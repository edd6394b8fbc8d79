"""What a gateway itself costs. Scripted models make the worker cheap, so that this shows."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import sub
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.paced import paced
from benchmarks.peers import (
    AUTHORIZATION,
    all_four,
    cpu_seconds,
    litellm,
    litellm_program,
    megabytes,
    ours,
    whole_cpu_seconds,
    worker,
)
from benchmarks.results import DIRECT, LITELLM, OURS, Part, Rounds, Sampler, Samples, Target
from benchmarks.traffic import send, usage_of
from tests.support.cases import STRING, TOOLS, function
from tests.support.servers import HELLO, Server, scripted

PHRASE = (
    "The quick brown fox reads a source file, finds the line that is wrong, "
    "and writes down what it would change. "
)
THOUGHT = " ".join(f"step{number}" for number in range(200))
CALL = (
    "<tool_call>\n<function=edit>\n<parameter=text>\n"
    f"{THOUGHT[:400].upper()}\n</parameter>\n</function>\n</tool_call>"
)
STREAM = {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}

LATENCY = Target("latency", "Latency added to a one-token request", "ms", LITELLM, 1 / 10)
TOKEN_CPU = Target("token-cpu", "CPU per streamed token, 16 streams", "µs", LITELLM, 1 / 10)
REQUEST_CPU = Target(
    "request-cpu", "CPU for a 400 KB agent request, with the worker's", "ms", DIRECT, 1
)
START = Target("start", "Time from start to health", "s", LITELLM, 1 / 3)
IDLE = Target("idle-memory", "Idle memory", "MB", LITELLM, 1 / 3)
PEAK = Target("peak-memory", "Peak memory with 1,000 open streams, none dropped", "MB", None, 250)
SIZE = Target("tenfold-request", "CPU for ten times the request size", "times", None, 12)
LENGTH = Target(
    "tenfold-reply", "CPU for ten times the reply length, at a fixed rate", "times", None, 12
)
WAITERS = Target("tenfold-waiters", "CPU for ten times the waiters", "times", None, 12)
MODELS = Target("tenfold-models", "CPU for ten times the models", "times", None, 12)


def agent_request(tenths: int = 10) -> dict[str, Any]:
    """At ten tenths: 400 KB, in 200 messages and 40 tools."""
    described = STRING | {"description": PHRASE}
    tools = [
        function(f"tool_{n}", ["path"], path=described, text=described, line={"type": "integer"})
        for n in range(4 * tenths)
    ]
    messages: list[dict[str, Any]] = [{"role": "system", "content": PHRASE * 9 * tenths}, *HELLO]
    for n in range(10 * tenths - 1):
        call = {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": "tool_1", "arguments": f'{{"path": "{n}.py"}}'},
        }
        messages.append({"role": "assistant", "content": PHRASE, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"call_{n}", "content": PHRASE * 32})
    return {"model": "agent", "messages": messages, "tools": tools, "max_tokens": 1}


def cpu_of(server: Server, work: Callable[[], object]) -> float:
    before = cpu_seconds(server)
    work()
    return cpu_seconds(server) - before


def models(folder: Path) -> dict[str, dict[str, object]]:
    reply, plain = f"{THOUGHT}\n</think>\n\n{CALL}", "Qwen-Qwen2.5-7B-Instruct"
    return {
        "tiny": {
            "model": scripted(folder, "tiny", "on and on we go ", plain, loop=True),
            "ctx-size": 32768,
            "parallel": 1,
        },
        "caller": {"model": scripted(folder, "caller", reply), "ctx-size": 65536, "parallel": 16},
        "agent": {
            "model": scripted(folder, "agent", "Let me see.", phrases=[PHRASE.strip()]),
            "ctx-size": 65536,
            "parallel": 1,
        },
    }


@contextlib.contextmanager
def per_request(folder: Path) -> Iterator[dict[Target, Sampler]]:
    def latency(server: Server) -> float:
        return 1e3 * median(
            seconds
            for seconds, _ in send(
                server, {"model": "tiny", "messages": HELLO, "max_tokens": 1}, 100
            )
        )

    def cpu_per_token(server: Server) -> float:
        before = cpu_seconds(server)
        answers = send(server, STREAM | {"model": "caller", "tools": TOOLS}, 16, 16)
        assert all(
            b"reasoning_content" in answer and b"tool_calls" in answer for _, answer in answers
        )
        return (
            1e6
            * (cpu_seconds(server) - before)
            / sum(usage_of(answer)["completion_tokens"] for _, answer in answers)
        )

    def cpu_per_request(server: Server) -> float:
        involved = (server, peers["agent"][DIRECT])
        before = whole_cpu_seconds(*involved)
        send(server, agent_request(), 3)
        return 1e3 * (whole_cpu_seconds(*involved) - before) / 3

    with all_four(folder, models(folder)) as peers:
        fronts = {name: server for name, server in peers["tiny"].items() if name != DIRECT}
        whole = Rounds(peers["tiny"], latency)

        def added(count: int) -> Samples:
            times = whole(count)
            return {name: list(map(sub, times[name], times[DIRECT])) for name in fronts}

        yield {
            LATENCY: added,
            TOKEN_CPU: Rounds(fronts, cpu_per_token),
            REQUEST_CPU: Rounds(peers["agent"], cpu_per_request),
        }


@dataclass(frozen=True)
class Start:
    seconds: float
    megabytes: float


@contextlib.contextmanager
def footprint(folder: Path) -> Iterator[dict[Target, Sampler]]:
    sections = models(folder)
    litellm_program()  # An install is no part of a start.
    starters = {
        LITELLM: lambda: litellm(folder, {"tiny": "http://127.0.0.1:1"}),
        OURS: lambda: ours(folder, sections),
    }

    def start(starter: Callable[[], Server]) -> Start:
        began = time.perf_counter()
        with starter() as server:
            seconds = time.perf_counter() - began
            time.sleep(0.5)
            return Start(seconds, megabytes(server))

    starts = Rounds(starters, start, warm_up=False)
    yield {START: starts.field("seconds"), IDLE: starts.field("megabytes")}


@contextlib.contextmanager
def crowd(folder: Path) -> Iterator[dict[Target, Sampler]]:
    def peak(server: Server) -> float:
        with ThreadPoolExecutor() as threads:
            streams = threads.submit(
                send, server, STREAM | {"model": "caller", "max_tokens": 16}, 1000, 1000
            )
            sizes = [megabytes(server)]
            while not streams.done():
                time.sleep(0.05)
                sizes.append(megabytes(server))
        assert len(streams.result()) == 1000
        return max(sizes)

    with ours(folder, models(folder)) as server:
        yield {PEAK: Rounds({OURS: server}, peak, warm_up=False)}


def growth(cost: Callable[[int], float]) -> Sampler:
    """How many times the cost at size 1 is the cost at size 10."""
    rounds = Rounds({"small": 1, "large": 10}, cost)

    def ratios(count: int) -> Samples:
        costs = rounds(count)
        pairs = zip(costs["small"], costs["large"], strict=True)
        return {OURS: [large / small for small, large in pairs]}

    return ratios


@contextlib.contextmanager
def scaling(folder: Path) -> Iterator[dict[Target, Sampler]]:
    sections = models(folder)

    def many_models(size: int) -> float:
        with ours(
            folder, {f"m{n}": sections["tiny"] | {"ctx-size": 512 + n} for n in range(100 * size)}
        ) as server:
            assert (
                len(server.http.get("/v1/models", headers=AUTHORIZATION).json()["data"])
                == 100 * size
            )
            send(server, {"model": "m0", "messages": HELLO, "max_tokens": 1}, 20)
            return cpu_seconds(server)

    with ours(folder, sections) as server:

        def cost(body: dict[str, Any], count: int, at_once: int = 1) -> float:
            return cpu_of(server, lambda: send(server, body, count, at_once))

        tiny = STREAM | {"model": "tiny"}
        yield {
            SIZE: growth(lambda size: cost(agent_request(size), 5)),
            WAITERS: growth(lambda size: cost(tiny | {"max_tokens": 1}, 100 * size, 100 * size)),
            MODELS: growth(many_models),
        }


@contextlib.contextmanager
def reply_length(folder: Path) -> Iterator[dict[Target, Sampler]]:
    with (
        worker(folder, "tiny", models(folder)["tiny"]) as tiny,
        paced(tiny) as url,
        ours(folder, {"tiny": {"url": url}}) as server,
    ):

        def cost(size: int) -> float:
            tokens = 300 * size
            before = cpu_seconds(server)
            ((_, answer),) = send(server, STREAM | {"model": "tiny", "max_tokens": tokens})
            assert usage_of(answer)["completion_tokens"] == tokens
            return cpu_seconds(server) - before

        yield {LENGTH: growth(cost)}


PARTS = [
    Part([LATENCY, TOKEN_CPU, REQUEST_CPU], per_request),
    Part([START, IDLE], footprint),
    Part([PEAK], crowd),
    Part([LENGTH], reply_length),
    Part([SIZE, WAITERS, MODELS], scaling),
]
