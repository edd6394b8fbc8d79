"""A chat, prepared for one worker. There is one class for each dialect."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import msgspec

from backends.errors import WorkerRefused
from backends.workers.prompts.policy import WORTH_A_FILE
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Props, Worker
from gateway.chat.messages import TextPart, parts_of
from gateway.chat.request import REASONING_FORMATS, ChatRequest
from gateway.dialects.forwarded.foreign import Foreign
from gateway.dialects.forwarded.generation import Forwarded, Forwarding, chat_body
from gateway.dialects.generation import Generation
from gateway.dialects.logprobs import AnswerLogprobs
from gateway.dialects.rendered.completion import Completion
from gateway.dialects.rendered.generation import Rendered
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.prompt.history.markers import mask_for
from gateway.prompt.make import ForwardedPrompt, Prompt, RenderedPrompt, make_prompt
from gateway.routing.ticket import Claim
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.validate import check_schemas
from gateway.turn.ahead import Guesser
from gateway.turn.arguments_only import ArgumentsOnly
from gateway.turn.checks import check_for
from gateway.turn.choice import Choice
from gateway.turn.claims import claim_for
from gateway.turn.media import inline_media
from gateway.turn.model_text import model_text_of, vocabulary_of
from gateway.turn.slot_prompts import opaque_prompt, plain_prompt, rendered_prompt
from gateway.turn.unmask import Unmasker
from gateway.turn.vectors import tokenize
from gateway.turn.visit import note_reply, visit_to

P = TypeVar("P", bound=Prompt)
TEMPLATE_BYTES = 256
"""What a template that we do not render may add to a short chat."""


async def prepare_chat(
    sandbox: Sandbox, guesser: Guesser, request: ChatRequest, preset: Preset, worker: Worker
) -> "RenderedChat | ForwardedChat":
    if schemas := request.binding_schemas:
        await sandbox.run(worker.spec.id, check_schemas, schemas, overrun=schema_overrun)
    model = model_text_of(worker)
    prompt = await sandbox.run(worker.spec.id, make_prompt, model, request, preset.profile)
    if isinstance(prompt, RenderedPrompt):
        return RenderedChat(sandbox, request, preset, worker, prompt, guesser)
    return ForwardedChat(sandbox, request, preset, worker, prompt)


@dataclass
class Chat(Generic[P]):
    sandbox: Sandbox
    request: ChatRequest
    preset: Preset
    worker: Worker
    prompt: P

    async def fetch_media(self) -> list[str]:
        return [await inline_media(part, self.sandbox) for part in self.prompt.media]

    def _note_start(self, in_slot: SlotPrompt, trace: Trace) -> None:
        trace.repairs += self.prompt.repairs
        trace.visit = visit_to(trace.id, self.worker, self.prompt.footprint, in_slot)
        if trace.capture:
            trace.capture.whole_prompt = in_slot.text if in_slot.for_worker else ""

    def _choice(self, generation: Generation, request: ChatRequest) -> Choice:
        prefill, unmasker = self.prompt.opening.answer, None
        if self.prompt.masked_tags is not None:
            mask = mask_for(model_text_of(self.worker).markers, self.prompt.masked_tags)
            prefill, unmasker = mask.unmask(prefill), Unmasker(mask)
        check = check_for(request, self.preset, self.sandbox, prefill)
        place_of_thought = REASONING_FORMATS.get(str(request.fields.get("reasoning_format")))
        hides_thought = request.top_logprobs is not None and place_of_thought != "inline"
        logprobs = AnswerLogprobs() if hides_thought else None
        arguments = ArgumentsOnly() if self.prompt.opening.in_call else None
        return Choice(generation, check, logprobs, arguments, unmasker)


@dataclass
class RenderedChat(Chat[RenderedPrompt]):
    guesser: Guesser
    _completion: Completion = field(init=False)

    async def prompt_text(self) -> str:
        return self.prompt.text

    def claim(self) -> Claim:
        async def texts(_: Worker) -> list[object]:
            return [self.prompt.text]

        size = len(self.prompt.text.encode())
        return claim_for(self.request, size, len(self.prompt.media), texts)

    async def start(self, resumed: Choice | None, trace: Trace) -> SlotPrompt:
        self._completion = await self._complete()
        in_slot = rendered_prompt(self._completion)
        if not resumed:
            self._note_start(in_slot, trace)
            if trace.capture:
                trace.capture.set_prompt(self.prompt.text, forwarded=False)
        elif isinstance(resumed.generation, Rendered):
            resumed.generation.move_to(self._completion)
        return in_slot

    async def _complete(self) -> Completion:
        """Fetch what the prompt needs from the network and from the worker."""
        worker, prompt, props = self.worker, self.prompt, self.worker.props
        media = await self.fetch_media()
        plain_tokens = {
            first: await tokenize(worker, first, add_special=False)
            for first in {prompt.text[place] for place in prompt.plain_markers}
        }
        if media and worker.connection.model:
            # A router may have loaded the model again, and each load has a marker of its own.
            props = await Props.ask(worker.connection)
            text = prompt.text.replace(worker.props.media_marker, props.media_marker)
            prompt = replace(prompt, text=text)
        vocabulary, marker = vocabulary_of(worker, prompt.family), props.media_marker
        return Completion(prompt, vocabulary, props.context_size, media, plain_tokens, marker)

    def new_choice(self, request: ChatRequest, index: int) -> Choice:
        return self._choice(Rendered(request, self.preset.profile, self._completion), request)

    def finished(self, choice: Choice, slot: SlotTurn, trace: Trace) -> None:
        note_reply(trace, choice, slot)
        reply, generation = choice.reply, choice.generation
        if self.request.choices > 1 or not reply or not isinstance(generation, Rendered):
            return
        slot.replied(generation.text, reply.finish.usage.prompt + reply.finish.usage.output)
        if self.preset.profile.read_ahead and not self.prompt.opening.answer:
            slot.expect(
                self.guesser.next_prompt(
                    self.preset.name, self.request, reply, slot.prompt, self._render
                )
            )

    async def _render(self, request: ChatRequest) -> SlotPrompt | None:
        """A later request of this conversation, with the media that has been fetched for this."""
        model, key = model_text_of(self.worker), self.worker.spec.id
        prompt = await self.sandbox.run(key, make_prompt, model, request, self.preset.profile)
        if isinstance(prompt, RenderedPrompt) and len(prompt.media) == len(self.prompt.media):
            return rendered_prompt(replace(self._completion, prompt=prompt))
        return None


class ForwardedChat(Chat[ForwardedPrompt]):
    async def prompt_text(self) -> str:
        """The worker's rendering. Another kind of server shows none, so its messages stand in."""
        return self._bare_text() if self.worker.is_foreign else await self._rendered_by(self.worker)

    async def _rendered_by(self, worker: Worker) -> str:
        body = chat_body(self.request, self.prompt)
        return str((await worker.connection.call("/apply-template", body))["prompt"])

    def _bare_text(self) -> str:
        """The messages and tools as JSON, without media."""
        messages = []
        for message in self.prompt.messages:
            parts = (part for part in parts_of(message["content"]) if isinstance(part, TextPart))
            messages.append(message | {"content": "".join(part.text for part in parts)})
        return msgspec.json.encode([messages, self.prompt.fields.get("tools")]).decode()

    def claim(self) -> Claim:
        bare_text, media = self._bare_text(), len(self.prompt.media)

        async def texts(worker: Worker) -> list[object]:
            # The worker would want the media fetched before it rendered.
            return [bare_text if media else await self._rendered_by(worker)]

        return claim_for(self.request, len(bare_text.encode()) + TEMPLATE_BYTES, media, texts)

    async def start(self, resumed: Choice | None, trace: Trace) -> SlotPrompt:
        await self.fetch_media()
        body, cache = chat_body(self.request, self.prompt), self.worker.prompts
        in_slot = opaque_prompt([body.get("tools"), body["messages"]])
        # Only a state that may be saved is worth the request that tells us its text.
        is_worth_saving = not self.prompt.media and self.prompt.footprint.size >= WORTH_A_FILE
        if cache and cache.store and is_worth_saving:
            with suppress(WorkerRefused):  # The turn itself reports it.
                in_slot = plain_prompt(await self._rendered_by(self.worker))
        if not resumed:
            self._note_start(in_slot, trace)
            if trace.capture:
                trace.capture.set_prompt(msgspec.json.encode(body), forwarded=True)
        return in_slot

    def new_choice(self, request: ChatRequest, index: int) -> Choice:
        worker = self.worker
        forwarding = Forwarding(self.prompt, vocabulary_of(worker), worker.props.context_size)
        dialect = Foreign if worker.is_foreign else Forwarded
        return self._choice(dialect(request, self.preset.profile, forwarding), request)

    def finished(self, choice: Choice, slot: SlotTurn, trace: Trace) -> None:
        note_reply(trace, choice, slot)
