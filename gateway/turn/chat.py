"""The job of a chat: its messages are rendered by a dialect, which also reads the reply."""

from dataclasses import replace

import msgspec

from backends.errors import WorkerLost
from backends.workers.prompts.prompt import Prompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.conversation import conversation_of
from gateway.chat.events import ClientEvent, Event, Finish, Reply
from gateway.chat.request import REASONING_FORMATS, ChatRequest
from gateway.dialects.forwarded.foreign import Foreign
from gateway.dialects.forwarded.generation import Forwarded, chat_body
from gateway.dialects.generation import Generation
from gateway.dialects.logprobs import AnswerLogprobs
from gateway.dialects.rendered.generation import Rendered
from gateway.observe.misses.causes import OWN_CACHE
from gateway.observe.misses.footprint import reply_checksum
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.prompt.history.markers import mask_for
from gateway.prompt.make import Plan
from gateway.sandbox.parent import Sandbox
from gateway.turn.ahead import Guesser
from gateway.turn.caching import as_asked, forwarded_prompt, rendered_prompt
from gateway.turn.choice import Choice
from gateway.turn.claims import chat_claim
from gateway.turn.planning import Planned, completion_for, plan_for
from gateway.turn.reply import ReplyJob
from gateway.turn.unmask import Unmasker
from gateway.turn.visit import visit_to


class ChatJob(ReplyJob):
    def __init__(
        self,
        request: ChatRequest,
        sandbox: Sandbox,
        caller: Caller,
        trace: Trace,
        guesser: Guesser,
        keep_alive_seconds: float,
    ) -> None:
        super().__init__(request, sandbox, caller, trace, prompts=1)
        self._guesser = guesser
        if request.stream:
            self.patience = keep_alive_seconds
        self._planned: Planned | None = None
        self._events: list[ClientEvent | Event] = []
        """Those of the running choice."""

    def conversation(self) -> str | None:
        return conversation_of(self._asked)

    async def _prepare_for_preset(self, preset: Preset) -> None:
        self._planned = None

    async def _prepare_for_worker(self, preset: Preset, worker: Worker) -> None:
        """Where the worker is known, a template runs before the lease, and holds no slot."""
        earlier = self._planned
        if earlier and earlier.worker is worker:
            return
        if earlier and self._running and not _same_language(earlier.worker, worker):
            raise WorkerLost("its successor has another vocabulary or template")
        self._planned = await plan_for(self._sandbox, worker, preset, self._request)
        if not earlier:
            self.claim = chat_claim(self._request, self._planned.plan)

    async def _start(self, preset: Preset, worker: Worker) -> Prompt:
        assert self._planned
        plan = self._planned.plan
        self._completion = await completion_for(self._sandbox, plan, worker)
        if not self._running:
            self._record(plan)
        elif isinstance(self._running.generation, Rendered):
            self._running.generation.move_to(self._completion)
        if plan.family:
            prompt = rendered_prompt(self._completion)
        else:
            prompt = await forwarded_prompt(worker, self._request, self._completion)
        if not self._running and worker.prompts:
            self._trace.visit = visit_to(worker, worker.prompts, plan.footprint, prompt)
            is_shown = prompt.for_worker and self._trace.capture
            self._trace.whole_prompt = prompt.text if is_shown else ""
        return prompt

    def _for_client(self, batch: list[Event]) -> list[ClientEvent]:
        self._events += batch
        if batch and isinstance(finish := batch[-1], Finish) and self._slot:
            self._after_reply(Reply(self._events, finish), self._slot)
        return super()._for_client(batch)

    def _after_reply(self, reply: Reply, slot: SlotTurn) -> None:
        if self.choice == 0 and (visit := self._trace.visit):
            visit.reply = reply_checksum(reply.text, (call.name for call in reply.calls))
            if slot.restore_failed:
                visit.obstacle = "its saved state was damaged, or took too long to restore"
            elif not slot.prompt.may_reuse:
                visit.obstacle = OWN_CACHE
        generation = self._running and self._running.generation
        if self._choices > 1 or not isinstance(generation, Rendered):
            return
        slot.replied(generation.text, reply.finish.usage.prompt + reply.finish.usage.output)
        if self._profile.read_ahead and not self._completion.plan.opening.answer:
            model, request = self._trace.model, self._request
            slot.expect(self._guesser.next_prompt(model, request, reply, self._render))

    async def _render(self, request: ChatRequest) -> Prompt | None:
        """A later request of this conversation, with the media that has been fetched for this."""
        assert self._planned and self._preset
        planned = await plan_for(self._sandbox, self._planned.worker, self._preset, request)
        if len(planned.plan.media) != len(self._completion.media):
            return None
        prompt = rendered_prompt(replace(self._completion, plan=planned.plan))
        return as_asked(prompt, request, self._caller)

    def _record(self, plan: Plan) -> None:
        self._trace.repairs += plan.repairs
        if capture := self._trace.capture:
            if plan.family:
                capture.plan(plan.prompt, forwarded=False)
            else:
                capture.plan(msgspec.json.encode(chat_body(self._request, plan)), forwarded=True)

    def _new_choice(self, request: ChatRequest) -> Choice:
        completion, profile, plan = self._completion, self._profile, self._completion.plan
        generation: Generation
        if plan.family:
            generation = Rendered(request, profile, completion)
        else:
            assert self._planned
            forwarding = Foreign if self._planned.model.foreign else Forwarded
            generation = forwarding(request, profile, completion)
        prefill, unmasker = plan.opening.answer, None
        if plan.masked:
            assert self._planned
            mask = mask_for(self._planned.model.markers, plan.tags)
            prefill, unmasker = mask.unmask(prefill), Unmasker(mask)
        check = self._check(request, prefill)
        choice = Choice(generation, check, unmasker)
        thought_is_text = REASONING_FORMATS.get(str(request.fields.get("reasoning_format")))
        if request.top_logprobs is not None and thought_is_text != "inline":
            choice.logprobs = AnswerLogprobs()
        self._events = []
        return choice


def _same_language(one: Worker, other: Worker) -> bool:
    """Whether what the one has said means the same to the other."""
    first, second = (
        (info.vocabulary_size, info.control_tokens, info.chat_template)
        for info in (one.info, other.info)
    )
    return first == second
