"""A request made ready for one worker: its plan, and what the plan needs fetched."""

from dataclasses import dataclass

from backends.workers.worker import Worker
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest
from gateway.dialects.completion import Completion
from gateway.dialects.forward import Forwarded
from gateway.dialects.generation import Generation
from gateway.dialects.plan import ModelText, Plan, make_plan
from gateway.dialects.rendered import Rendered
from gateway.prepare.markers import Mask, mask_for
from gateway.presets.model import Preset, Profile
from gateway.sandbox.parent import Sandbox
from gateway.schemas.validate import check_schemas
from gateway.turn.media import inline_media
from gateway.turn.model_text import model_text, vocabulary_of


@dataclass(frozen=True)
class Prepared:
    model: ModelText
    profile: Profile
    completion: Completion

    @property
    def plan(self) -> Plan:
        return self.completion.plan

    @property
    def mask(self) -> Mask:
        return mask_for(self.model.markers)

    @property
    def prefill(self) -> str:
        answer = self.plan.opening.answer
        return self.mask.unmask(answer) if answer else ""

    def generation(self, request: ChatRequest) -> Generation:
        if self.plan.family is None:
            return Forwarded(request, self.profile, self.plan, self.completion.vocabulary)
        return Rendered(request, self.profile, self.completion)


@dataclass(frozen=True)
class Draft:
    """The part of preparing that asks nothing of the worker, and so needs no lease."""

    worker: Worker
    model: ModelText
    plan: Plan


async def draft(sandbox: Sandbox, worker: Worker, preset: Preset, request: ChatRequest) -> Draft:
    if schemas := request.binding_schemas:
        await sandbox.run(worker.spec.id, check_schemas, schemas)
    model = model_text(worker.spec, worker.info, worker.props.media_marker, worker.can_chat)
    return Draft(
        worker, model, await sandbox.run(worker.spec.id, make_plan, model, request, preset.profile)
    )


async def prepare(
    sandbox: Sandbox,
    worker: Worker,
    preset: Preset,
    request: ChatRequest,
    early: Draft | None = None,
) -> Prepared:
    drafted = (
        early if early and early.worker is worker else await draft(sandbox, worker, preset, request)
    )
    model, plan = drafted.model, drafted.plan
    if plan.media and not any(worker.props.raw.get("modalities", {}).values()):
        raise bad_request(
            f"Model {preset.name!r} takes no images or audio. Its preset needs an `mmproj`.",
            "messages",
        )
    media = [await inline_media(part, preset.profile.fetch_media) for part in plan.media]
    firsts = {plan.prompt[place] for place in plan.plain_markers}
    plain = {
        first: (await worker.connection.call("/tokenize", {"content": first}))["tokens"]
        for first in firsts
    }
    completion = Completion(
        plan, vocabulary_of(worker, plan.family), worker.props.context_size, media, plain
    )
    return Prepared(model, preset.profile, completion)
