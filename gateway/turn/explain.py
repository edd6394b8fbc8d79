"""The exact prompt of a request, and where each template kwarg came from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from backends.workers.worker import Worker
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest
from gateway.families.table import FORWARD
from gateway.presets.model import Preset
from gateway.presets.trial import FIELD as TRIAL_FIELD
from gateway.prompt.defaults import apply_profile
from gateway.prompt.make import Prompt, RenderedPrompt
from gateway.turn.chat import prepare_chat
from gateway.turn.path import Turn
from gateway.turn.vectors import tokenize

BYTES_IN_A_TOKEN = 4


class Explanation(TypedDict):
    prompt: str
    dialect: str
    kwargs: Mapping[str, Any]
    kwarg_sources: Mapping[str, str]
    repairs: Sequence[str]


def explanation(prompt: Prompt, text: str) -> Explanation:
    return {
        "prompt": text,
        "dialect": prompt.family if isinstance(prompt, RenderedPrompt) else FORWARD,
        "kwargs": prompt.switch.kwargs,
        "kwarg_sources": prompt.switch.sources,
        "repairs": prompt.repairs,
    }


async def explain(turn: Turn, request: ChatRequest) -> Explanation:
    async def ask(worker: Worker, preset: Preset) -> Explanation:
        return await _explain(turn, request, preset, worker)

    check_size(request)
    return await turn.ask(request.model, ask, trial=request.fields.get(TRIAL_FIELD))


async def count_tokens(turn: Turn, request: ChatRequest) -> int:
    """An image counts only as its marker. For a server that cannot count, it is an estimate."""

    async def ask(worker: Worker, preset: Preset) -> int:
        text = (await _explain(turn, request, preset, worker))["prompt"]
        if worker.is_foreign:
            return math.ceil(len(text.encode()) / BYTES_IN_A_TOKEN)
        return len(await tokenize(worker, text))

    check_size(request)
    return await turn.ask(request.model, ask)


async def _explain(turn: Turn, asked: ChatRequest, preset: Preset, worker: Worker) -> Explanation:
    request = apply_profile(asked, preset.profile)
    chat = await prepare_chat(turn.sandbox, turn.guesser, request, preset, worker)
    await chat.fetch_media()
    return explanation(chat.prompt, await chat.prompt_text())
