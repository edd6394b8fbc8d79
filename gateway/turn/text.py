"""Plain text, prepared for one worker: prompts that are completed with no template."""

from dataclasses import dataclass

import msgspec

from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.plain import PlainText, TextRequest, schema_grammar
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.routing.ticket import Claim
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.text import as_structured_outputs
from gateway.turn.checks import check_for
from gateway.turn.choice import Choice
from gateway.turn.claims import claim_for
from gateway.turn.model_text import vocabulary_of
from gateway.turn.slot_prompts import opaque_prompt, plain_prompt


@dataclass
class PlainTask:
    sandbox: Sandbox
    text: TextRequest
    request: ChatRequest
    preset: Preset
    worker: Worker
    constraint: Json

    @classmethod
    async def prepare(
        cls,
        sandbox: Sandbox,
        text: TextRequest,
        request: ChatRequest,
        preset: Preset,
        worker: Worker,
    ) -> "PlainTask":
        constraint: Json = {}
        if (schema := request.schema) is not None:
            constraint["grammar"] = await sandbox.run(
                preset.worker.id, schema_grammar, schema, overrun=schema_overrun
            )
            if worker.is_foreign:
                constraint = {"structured_outputs": as_structured_outputs(schema)}
        return cls(sandbox, text, request, preset, worker, constraint)

    def claim(self) -> Claim:
        """The prompts run one after another, so only the longest counts."""
        longest = max(self.text.prompts, key=lambda prompt: len(msgspec.json.encode(prompt)))
        has_media = isinstance(longest, dict)
        around = map(self.request.fields.get, ("input_prefix", "input_suffix", "input_extra"))
        parts = [longest.get("prompt_string", "") if has_media else longest]
        parts += [str(part) for part in around if part]

        async def texts(_: Worker) -> list[object]:
            return parts

        return claim_for(self.request, len(msgspec.json.encode(parts)), has_media, texts)

    async def start(self, resumed: Choice | None, trace: Trace) -> SlotPrompt:
        match self.text:
            case TextRequest(path="/completion", prompts=[str(text)]):
                return plain_prompt(text)
            case _:
                around = map(self.request.fields.get, ("input_extra", "input_prefix"))
                return opaque_prompt([*around, self.text.prompts[-1]])

    def new_choice(self, request: ChatRequest, index: int) -> Choice:
        prompt, vocabulary = self.text.prompts[index // request.choices], vocabulary_of(self.worker)
        generation = PlainText(request, self.text.path, prompt, self.constraint, vocabulary)
        return Choice(generation, check_for(request, self.preset, self.sandbox))

    def finished(self, choice: Choice, slot: SlotTurn, trace: Trace) -> None:
        """We cannot tell what text a client will send next, so the cache has nothing to learn."""
