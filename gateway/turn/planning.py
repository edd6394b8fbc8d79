"""A chat's plan for one worker, and what the plan needs fetched."""

from dataclasses import dataclass, replace

from backends.workers.worker import Props, Worker
from gateway.chat.request import ChatRequest
from gateway.dialects.rendered.completion import Completion
from gateway.presets.model import Preset
from gateway.prompt.make import ModelText, Plan, make_plan
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.validate import check_schemas
from gateway.turn.media import inline_media
from gateway.turn.model_text import model_text_of, vocabulary_of


@dataclass(frozen=True)
class Planned:
    worker: Worker
    model: ModelText
    plan: Plan


async def plan_for(
    sandbox: Sandbox, worker: Worker, preset: Preset, request: ChatRequest
) -> Planned:
    """It asks nothing of the worker, and so needs no lease."""
    if schemas := request.binding_schemas:
        await sandbox.run(worker.spec.id, check_schemas, schemas, overrun=schema_overrun)
    model = model_text_of(worker)
    plan = await sandbox.run(worker.spec.id, make_plan, model, request, preset.profile)
    return Planned(worker, model, plan)


async def completion_for(sandbox: Sandbox, plan: Plan, worker: Worker) -> Completion:
    media = [await inline_media(part, sandbox) for part in plan.media]
    plain_tokens = {}
    for first in {plan.prompt[place] for place in plan.plain_markers}:
        answer = await worker.connection.call("/tokenize", {"content": first})
        plain_tokens[first] = answer["tokens"]
    vocabulary = vocabulary_of(worker, plan.family)
    props = worker.props
    if media and plan.family and worker.connection.model:
        # A router may have loaded the model again, and each load has a marker of its own.
        props = await Props.ask(worker.connection)
        plan = replace(
            plan, prompt=plan.prompt.replace(worker.props.media_marker, props.media_marker)
        )
    return Completion(plan, vocabulary, props.context_size, media, plain_tokens, props.media_marker)
