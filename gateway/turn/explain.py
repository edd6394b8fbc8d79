"""The exact prompt of a request, and where each template kwarg came from."""

from backends.workers.worker import Worker
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.dialects.forward import chat_body
from gateway.dialects.plan import Plan
from gateway.families.table import FORWARD
from gateway.turn.path import Turn
from gateway.turn.prepared import prepare


def explanation(plan: Plan, prompt: str) -> Json:
    return {
        "prompt": prompt,
        "dialect": plan.family or FORWARD,
        "kwargs": plan.switch.kwargs,
        "kwarg_sources": plan.switch.sources,
        "repairs": plan.repairs,
    }


async def explain(gateway: Gateway, turn: Turn) -> Json:
    async with gateway.pool.lease(turn.preset.worker, slot=False) as worker:
        return explanation(*await _prompt(gateway, worker, turn))


async def count_tokens(gateway: Gateway, turn: Turn) -> int:
    """An image counts only as its marker."""
    async with gateway.pool.lease(turn.preset.worker, slot=False) as worker:
        _, prompt = await _prompt(gateway, worker, turn)
        return len(
            (await worker.connection.call("/tokenize", {"content": prompt, "add_special": True}))[
                "tokens"
            ]
        )


async def _prompt(gateway: Gateway, worker: Worker, turn: Turn) -> tuple[Plan, str]:
    plan = (await prepare(gateway.sandbox, worker, turn.preset, turn.request)).plan
    if plan.family:
        return plan, plan.prompt
    return plan, (await worker.connection.call("/apply-template", chat_body(turn.request, plan)))[
        "prompt"
    ]
