"""Text from a bare prompt, as the chunks of llama-server's /completion and /infill."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import msgspec

from backends.errors import WorkerLost, WorkerRefused
from backends.workers.worker import Worker
from gateway.apis.plain.lease import stream_from_worker
from gateway.chat.events import Finish, Usage
from gateway.chat.request import Json
from gateway.presets.model import Preset, Profile
from gateway.web.responder import Responder

Chunks = AsyncGenerator[list[Json], None]
CONSTRAINTS = {"grammar", "json_schema"}


@dataclass(frozen=True)
class Job:
    model: str
    path: str
    prompts: list[Any]
    fields: Json
    """Under llama-server's names."""
    stream: bool
    choices: int = 1


def generate(http: Responder, job: Job) -> Chunks:
    """Choices run one after another, so that a request needs one slot. Each chunk's `index` names its choice."""
    trace = http.trace

    async def work(worker: Worker, preset: Preset) -> Chunks:
        fields = _with_defaults(job.fields, preset.profile)
        total = trace.running = Usage()
        last: Json = {}
        for index in range(len(job.prompts) * job.choices):
            number, choice = divmod(index, job.choices)
            # Always streamed: a long answer is then no stall, and one that is cut short is still counted.
            body = fields | {"prompt": job.prompts[number], "stream": True}
            if isinstance(seed := body.get("seed"), int) and seed >= 0:
                body["seed"] = seed + choice
            prompt_before, output_before = total.prompt, total.output
            async with aclosing(_chunks(worker, job.path, body)) as reads:
                async for chunks in reads:
                    last = chunks[-1]
                    trace.first_token = trace.first_token or time.monotonic()
                    total.output = output_before + last.get("tokens_predicted", 0)
                    if not choice:
                        total.prompt = prompt_before + last.get("tokens_evaluated", 0)
                        total.cached += max(
                            (last.get("timings") or {}).get("cache_n", 0), 0
                        ) * bool(last.get("stop"))
                    yield [chunk | {"index": index} for chunk in chunks]
        trace.finishes.append(
            Finish("length" if hit_limit(last) else "stop", total, last.get("timings") or {})
        )

    return stream_from_worker(http, job.model, work, job.stream)


def hit_limit(chunk: Json) -> bool:
    return chunk.get("stop_type") == "limit"


async def whole_choices(batches: Chunks) -> list[Json]:
    """Each choice as llama-server gives it unstreamed."""
    choices: list[Json] = []
    parts: list[Json] = []
    for chunk in [chunk async for batch in batches for chunk in batch]:
        parts.append(chunk)
        if chunk.get("stop"):
            whole = chunk | {"content": "".join(part.get("content", "") for part in parts)}
            for key in ("tokens", "completion_probabilities"):
                if items := [item for part in parts for item in part.get(key) or ()]:
                    whole[key] = items
            choices.append(whole)
            parts = []
    return choices


def _with_defaults(fields: Json, profile: Profile) -> Json:
    sent = {name: value for name, value in fields.items() if value is not None}
    replaced = CONSTRAINTS if sent.keys() & CONSTRAINTS else set()
    defaults = {name: value for name, value in profile.fields.items() if name not in replaced}
    return (
        defaults | ({} if profile.max_tokens is None else {"n_predict": profile.max_tokens}) | sent
    )


async def _chunks(worker: Worker, path: str, body: Json) -> Chunks:
    ended = False
    async with aclosing(worker.connection.stream(path, worker.props.fitted(body))) as reads:
        async for payloads in reads:
            try:
                chunks = [msgspec.json.decode(payload, type=dict) for payload in payloads]
            except (msgspec.DecodeError, UnicodeDecodeError) as fault:
                raise WorkerLost("its answer is not JSON") from fault
            if error := next((chunk["error"] for chunk in chunks if "error" in chunk), None):
                raise WorkerRefused(error.get("code", 500), error)
            ended = bool(chunks[-1].get("stop"))
            yield chunks
    if not ended:
        raise WorkerLost("its answer broke off")
