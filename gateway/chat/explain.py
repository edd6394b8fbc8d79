"""The exact prompt of a request, and where each template kwarg came from."""

from gateway.chat.prepared import prepare
from gateway.chat.request import Json
from gateway.chat.turn import Turn
from gateway.core import Gateway
from gateway.dialects.families import FORWARD
from gateway.dialects.forward import chat_body
from gateway.dialects.plan import Plan


def explanation(plan: Plan, prompt: str) -> Json:
    return {
        "prompt": prompt,
        "dialect": plan.family or FORWARD,
        "kwargs": plan.switch.kwargs,
        "kwarg_sources": plan.switch.sources,
        "repairs": plan.repairs,
    }


async def explain(gateway: Gateway, turn: Turn) -> Json:
    async with gateway.pool.lease(turn.preset.worker) as worker:
        plan = (await prepare(gateway.sandbox, worker, turn.preset, turn.request)).plan
        if plan.family:
            return explanation(plan, plan.prompt)
        answer = await worker.connection.call("/apply-template", chat_body(turn.request, plan))
        return explanation(plan, answer["prompt"])
