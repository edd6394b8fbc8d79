"""What a gateway itself costs. Scripted models make the worker cheap, so that this shows."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import AUTHORIZATION, DIRECT, LITELLM, OURS, all_four, cpu_seconds, litellm, megabytes, ours
from benchmarks.results import Row, interleaved
from benchmarks.traffic import send, usage_of
from tests.support.cases import STRING, TOOLS, function
from tests.support.servers import HELLO, Server, scripted

PHRASE = "The quick brown fox reads a source file, finds the line that is wrong, and writes down what it would change. "
THOUGHT = " ".join(f"step{number}" for number in range(200))
CALL = (
    f"<tool_call>\n<function=edit>\n<parameter=text>\n{THOUGHT[:400].upper()}\n</parameter>\n</function>\n</tool_call>"
)
STREAM = {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}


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


def per_request(folder: Path, repeats: int) -> Iterator[Row]:
    def latency(server: Server) -> float:
        return 1e3 * median(
            seconds for seconds, _ in send(server, {"model": "tiny", "messages": HELLO, "max_tokens": 1}, 100)
        )

    def cpu_per_token(server: Server) -> float:
        before = cpu_seconds(server)
        answers = send(server, STREAM | {"model": "caller", "tools": TOOLS}, 16, 16)
        assert all(b"reasoning_content" in answer and b"tool_calls" in answer for _, answer in answers)
        return (
            1e6 * (cpu_seconds(server) - before) / sum(usage_of(answer)["completion_tokens"] for _, answer in answers)
        )

    def cpu_per_request(server: Server) -> float:
        return 1e3 * cpu_of(server, lambda: send(server, agent_request(), 3)) / 3

    with all_four(folder, models(folder)) as peers:
        fronts = {name: server for name, server in peers["tiny"].items() if name != DIRECT}
        whole = interleaved(peers["tiny"], latency, repeats)
        added = {
            name: [a - b for a, b in zip(times, whole[DIRECT], strict=True)]
            for name, times in whole.items()
            if name != DIRECT
        }
        yield Row(
            f"Latency added to a one-token request of {median(whole[DIRECT]):.1f} ms", "ms", added, LITELLM, 1 / 10
        )
        yield Row(
            "CPU per streamed token, 16 streams", "µs", interleaved(fronts, cpu_per_token, repeats), LITELLM, 1 / 10
        )
        yield Row("CPU for a 400 KB agent request", "ms", interleaved(fronts, cpu_per_request, repeats), LITELLM, 1 / 5)


def footprint(folder: Path, repeats: int) -> Iterator[Row]:
    sections = models(folder)
    starters = {LITELLM: lambda: litellm(folder, {"tiny": "http://127.0.0.1:1"}), OURS: lambda: ours(folder, sections)}
    idle: dict[str, list[float]] = {name: [] for name in starters}

    def start(name: str) -> float:
        began = time.perf_counter()
        with starters[name]() as server:
            seconds = time.perf_counter() - began
            time.sleep(0.5)
            idle[name].append(megabytes(server))
        return seconds

    yield Row(
        "Time from start to health",
        "s",
        interleaved({n: n for n in starters}, start, min(repeats, 3), False),
        LITELLM,
        1 / 3,
    )
    yield Row("Idle memory", "MB", idle, LITELLM, 1 / 3)

    def peak(server: Server) -> float:
        with ThreadPoolExecutor() as threads:
            streams = threads.submit(send, server, STREAM | {"model": "caller", "max_tokens": 16}, 1000, 1000)
            sizes = [megabytes(server)]
            while not streams.done():
                time.sleep(0.05)
                sizes.append(megabytes(server))
        assert len(streams.result()) == 1000
        return max(sizes)

    with ours(folder, sections) as server:
        yield Row(
            "Peak memory with 1,000 open streams, none dropped",
            "MB",
            interleaved({OURS: server}, peak, 3, False),
            250,
            1,
        )


def scaling(folder: Path, repeats: int) -> Iterator[Row]:
    sections = models(folder)

    def growth(work: str, cost: Callable[[int], float]) -> Row:
        costs = interleaved({"small": 1, "large": 10}, cost, min(repeats, 3))
        ratios = [large / small for small, large in zip(costs["small"], costs["large"], strict=True)]
        return Row(f"CPU for ten times the {work}", "times", {OURS: ratios}, 1, 12)

    def many_models(size: int) -> float:
        with ours(folder, {f"m{n}": sections["tiny"] | {"ctx-size": 512 + n} for n in range(100 * size)}) as server:
            assert len(server.http.get("/v1/models", headers=AUTHORIZATION).json()["data"]) == 100 * size
            send(server, {"model": "m0", "messages": HELLO, "max_tokens": 1}, 20)
            return cpu_seconds(server)

    with ours(folder, sections) as server:
        tiny = STREAM | {"model": "tiny"}
        yield growth("request size", lambda size: cpu_of(server, lambda: send(server, agent_request(size), 5)))
        yield growth(
            "reply length", lambda size: cpu_of(server, lambda: send(server, tiny | {"max_tokens": 300 * size}, 3))
        )
        yield growth(
            "waiters", lambda n: cpu_of(server, lambda: send(server, tiny | {"max_tokens": 1}, 100 * n, 100 * n))
        )
    yield growth("models", many_models)
