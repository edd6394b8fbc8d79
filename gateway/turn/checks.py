"""Holds a reply to the client's own schemas, whatever the grammar let through."""

from gateway.chat.errors import GatewayError, SchemaViolation
from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Finish, Repair, Text
from gateway.chat.messages import Tool
from gateway.chat.request import ChatRequest, Json
from gateway.presets.model import Preset
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.text import answer_violation
from gateway.schemas.validate import Violation, violation


class ReplyCheck:
    """Owns the text and the call being checked. Validation runs in the sandbox, under `key`."""

    def __init__(self, request: ChatRequest, prefill: str, sandbox: Sandbox, key: str) -> None:
        self._sandbox, self._key = sandbox, key
        self._unusable: set[str] = set()
        self._schema = request.schema
        self._stops = request.stop or ()
        self._tools = {tool.name: tool for tool in request.tools}
        self._text = [prefill]
        self._name = ""
        self._arguments: list[str] = []
        self.error: SchemaViolation | None = None

    async def filter(self, batch: list[Event]) -> list[Event]:
        """The events up to the first that passes off a broken reply as good. That sets `error`."""
        events: list[Event] = []
        call_start = 0
        for event in batch:
            if isinstance(event, Text) and self._schema is not None:
                self._text.append(event.text)
            elif isinstance(event, CallStart):
                self._name, self._arguments, call_start = event.name, [], len(events)
            elif isinstance(event, CallArguments):
                self._arguments.append(event.text)
            elif isinstance(event, CallEnd):
                events += await self._check_call()
                if self.error:
                    return events[:call_start]
            elif isinstance(event, Finish) and event.reason == "stop" and self._schema is not None:
                text = "".join(self._text)
                if fault := await self._answer_violation(self._schema, text):
                    self.error = _broken("The answer", fault, text)
                    return events
            events.append(event)
        return events

    async def _answer_violation(self, schema: Json | bool, text: str) -> Violation | None:
        return await self._sandbox.run(
            self._key, answer_violation, schema, text, self._stops, overrun=schema_overrun
        )

    async def _violation(self, schema: Json | bool, text: str) -> Violation | None:
        return await self._sandbox.run(self._key, violation, schema, text, overrun=schema_overrun)

    async def _check_call(self) -> list[Event]:
        tool, text = self._tools.get(self._name, Tool(self._name)), "".join(self._arguments)
        if tool.name in self._unusable:
            return []
        try:
            fault = await self._violation(tool.parameters or True, text)
        except GatewayError:
            if tool.strict:
                raise
            # A tool that is not strict may have a schema that is none.
            self._unusable.add(tool.name)
            return []
        if fault and tool.strict:
            self.error = _broken(f"The call to {self._name!r}", fault, text)
        return [Repair("invalid_arguments")] if fault else []


def check_for(
    request: ChatRequest, preset: Preset, sandbox: Sandbox, prefill: str = ""
) -> ReplyCheck | None:
    if not preset.profile.validate:
        return None
    return ReplyCheck(request, prefill, sandbox, preset.worker.id)


def _broken(what: str, fault: Violation, text: str) -> SchemaViolation:
    message = f"{what} does not fit its schema at {fault.path}: {fault.message}"
    # Not a 5xx, which SDKs would repeat on their own after we already have.
    return SchemaViolation(
        422, message, code="schema_violation", details={"path": fault.path, "text": text}
    )
