"""The job of a chat: its messages are rendered by a dialect, which also reads the reply."""

import msgspec

from backends.errors import WorkerLost
from backends.workers.prompts.prompt import Prompt
from backends.workers.worker import Worker
from gateway.chat.conversation import conversation_of
from gateway.chat.events import CallStart, ClientEvent, Event, Finish, Text
from gateway.chat.footprint import OWN_CACHE
from gateway.chat.progress import WORTH_FOLLOWING
from gateway.chat.request import REASONING_FORMATS, ChatRequest
from gateway.chat.trace import Trace
from gateway.dialects.foreign import Foreign
from gateway.dialects.forward import Forwarded, chat_body
from gateway.dialects.generation import Generation
from gateway.dialects.logprobs import AnswerLogprobs
from gateway.dialects.plan import Plan
from gateway.dialects.rendered import Rendered
from gateway.prepare.footprint import reply_checksum
from gateway.prepare.markers import mask_for
from gateway.presets.model import Preset
from gateway.sandbox.parent import Sandbox
from gateway.turn.caching import forwarded_prompt, manages_own_cache, rendered_prompt
from gateway.turn.choice import Choice
from gateway.turn.claims import chat_claim
from gateway.turn.planning import Planned, completion_for, plan_for
from gateway.turn.reply import ReplyJob
from gateway.turn.unmask import Unmasker
from gateway.turn.visit import visit_to


class ChatJob(ReplyJob):
    def __init__(
        self, request: ChatRequest, sandbox: Sandbox, trace: Trace, keep_alive_seconds: float
    ) -> None:
        super().__init__(request, sandbox, trace, prompts=1)
        if request.stream:
            self.patience = keep_alive_seconds
        self._planned: Planned | None = None
        self._texts: list[str] = []
        self._called: list[str] = []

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

    async def _start(self, preset: Preset, worker: Worker) -> Prompt | None:
        assert self._planned
        plan = self._planned.plan
        self._completion = await completion_for(self._sandbox, plan, worker)
        if not self._running:
            self._record(plan)
        elif isinstance(self._running.generation, Rendered):
            self._running.generation.move_to(self._completion)
        prompt: Prompt | None
        if plan.family:
            prompt = rendered_prompt(self._completion)
        else:
            prompt = await forwarded_prompt(worker, self._request, self._completion)
        if not self._running and not worker.is_foreign:
            self._trace.visit = visit_to(worker, plan.footprint, prompt)
            self._trace.whole_prompt = prompt.text if prompt and self._trace.capture else ""
        return prompt

    def _for_client(self, batch: list[Event]) -> list[ClientEvent]:
        if self._running and not self._trace.first_token and self._trace.progress.total:
            # The exact figure comes with the last chunk, which a client may not wait for.
            usage = self._running.generation.usage
            cached = self._trace.progress.cached - self._cached.primed_tokens
            usage.cached = usage.cached or max(min(cached, usage.prompt), 0)
        for event in batch if self.choice == 0 else ():
            if isinstance(event, Text):
                self._texts.append(event.text)
            elif isinstance(event, CallStart):
                self._called.append(event.name)
            elif isinstance(event, Finish) and (visit := self._trace.visit):
                visit.reply = reply_checksum("".join(self._texts), self._called)
                if self._cached.restore_failed:
                    visit.obstacle = "its saved state was damaged, or took too long to restore"
                elif manages_own_cache(self._request):
                    visit.obstacle = OWN_CACHE
        return super()._for_client(batch)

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
        if self._trace.visit and plan.footprint.size >= WORTH_FOLLOWING:
            choice.progress = self._trace.progress
        thought_is_text = REASONING_FORMATS.get(str(request.fields.get("reasoning_format")))
        if request.top_logprobs is not None and thought_is_text != "inline":
            choice.logprobs = AnswerLogprobs()
        self._texts, self._called = [], []
        return choice


def _same_language(one: Worker, other: Worker) -> bool:
    """Whether what the one has said means the same to the other."""
    first, second = (
        (info.vocabulary_size, info.control_tokens, info.chat_template)
        for info in (one.info, other.info)
    )
    return first == second
