"""The exact prompt of a request, and where each template kwarg came from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from backends.workers.worker import Worker
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest
from gateway.dialects.forwarded.generation import chat_body
from gateway.families.table import FORWARD
from gateway.presets.model import Preset
from gateway.prompt.defaults import apply_profile
from gateway.prompt.make import Plan
from gateway.sandbox.parent import Sandbox
from gateway.turn.claims import forwarded_text
from gateway.turn.path import Turn
from gateway.turn.planning import completion_for, plan_for
from gateway.turn.vectors import tokenize

BYTES_IN_A_TOKEN = 4


class Explanation(TypedDict):
    prompt: str
    dialect: str
    kwargs: Mapping[str, Any]
    kwarg_sources: Mapping[str, str]
    repairs: Sequence[str]


def explanation(plan: Plan, prompt: str) -> Explanation:
    return {
        "prompt": prompt,
        "dialect": plan.family or FORWARD,
        "kwargs": plan.switch.kwargs,
        "kwarg_sources": plan.switch.sources,
        "repairs": plan.repairs,
    }


async def explain(turn: Turn, request: ChatRequest) -> Explanation:
    async def ask(worker: Worker, preset: Preset) -> Explanation:
        return explanation(*await _prompt(turn.sandbox, worker, preset, request))

    check_size(request)
    return await turn.ask(request.model, ask)


async def count_tokens(turn: Turn, request: ChatRequest) -> int:
    """An image counts only as its marker. For a server that cannot count, it is an estimate."""

    async def ask(worker: Worker, preset: Preset) -> int:
        _, prompt = await _prompt(turn.sandbox, worker, preset, request)
        if worker.is_foreign:
            return math.ceil(len(prompt.encode()) / BYTES_IN_A_TOKEN)
        return len(await tokenize(worker, prompt))

    check_size(request)
    return await turn.ask(request.model, ask)


async def _prompt(
    sandbox: Sandbox, worker: Worker, preset: Preset, asked: ChatRequest
) -> tuple[Plan, str]:
    request = apply_profile(asked, preset.profile)
    plan = (await plan_for(sandbox, worker, preset, request)).plan
    await completion_for(sandbox, plan, worker)  # It checks the media, and fetches it.
    if plan.family:
        return plan, plan.prompt
    if worker.is_foreign:  # Its prompt is out of sight.
        return plan, forwarded_text(plan)
    rendered = await worker.connection.call("/apply-template", chat_body(request, plan))
    return plan, rendered["prompt"]
