"""The job of plain text: prompts that are completed as they are, with no template."""

from backends.workers.prompts.prompt import Prompt
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.plain import PlainText, TextRequest, schema_grammar
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.text import as_structured_outputs
from gateway.turn.caching import opaque_prompt, plain_prompt
from gateway.turn.choice import Choice
from gateway.turn.claims import text_claim
from gateway.turn.model_text import vocabulary_of
from gateway.turn.reply import ReplyJob


class TextJob(ReplyJob):
    def __init__(self, text: TextRequest, sandbox: Sandbox, caller: Caller, trace: Trace) -> None:
        super().__init__(text.settings, sandbox, caller, trace, len(text.prompts))
        self._text = text

    async def _prepare_for_preset(self, preset: Preset) -> None:
        self.claim = text_claim(self._request, self._text.prompts)
        self._grammar = ""
        if (schema := self._request.schema) is not None:
            self._grammar = await self._sandbox.run(
                preset.worker.id, schema_grammar, schema, overrun=schema_overrun
            )

    async def _prepare_for_worker(self, preset: Preset, worker: Worker) -> None:
        """Plain text is the same for every worker."""

    async def _start(self, preset: Preset, worker: Worker) -> Prompt:
        self._vocabulary = vocabulary_of(worker, None)
        self._constraint: Json = {"grammar": self._grammar} if self._grammar else {}
        if self._grammar and worker.is_foreign:
            self._constraint = {"structured_outputs": as_structured_outputs(self._request.schema)}
        match self._text:
            case TextRequest(path="/completion", prompts=[str(text)]):
                return plain_prompt(text)
            case _:
                around = map(self._request.fields.get, ("input_extra", "input_prefix"))
                return opaque_prompt([*around, self._text.prompts[-1]])

    def _new_choice(self, request: ChatRequest) -> Choice:
        prompt = self._text.prompts[self.choice // request.choices]
        generation = PlainText(request, self._text.path, prompt, self._constraint, self._vocabulary)
        return Choice(generation, self._check(request, ""))
