"""What a chat template accepts, learnt by rendering small histories with it.

Each text in a probe is `Zq` and a name, so that it can be found again in the prompt.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jinja2

from gateway.chat.errors import GatewayError
from gateway.chat.messages import Tool
from gateway.chat.request import EFFORTS, Json
from gateway.families.syntax import Efforts
from gateway.prompt.template.jinja import inputs_of, render
from gateway.prompt.template.thinking import SWITCHES
from gateway.prompt.template.traits import Traits
from gateway.prompt.template.wire import tool_dict

PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "x"}},
    "required": ["x"],
}
TOOL = Tool("probe", "Zqtool", PARAMETERS)


def _message(role: str, name: str) -> Json:
    return {"role": role, "content": f"Zq{name}"}


def _result(name: str, call_id: str) -> Json:
    return _message("tool", name) | {"tool_call_id": call_id, "name": TOOL.name}


# Mistral's templates take only ids of nine letters and digits.
FIRST_ID, SECOND_ID, STRAY_ID, OTHER_ID = "abcdefgh2", "abcdefgh4", "abcdefgh7", "call_2"
SYSTEM, REMINDER = _message("system", "system"), _message("system", "reminder")
ASK, MORE, AGAIN = _message("user", "ask"), _message("user", "more"), _message("user", "again")
ANSWER, ADDITION = _message("assistant", "answer"), _message("assistant", "addition")
RESULT, STRAY = _result("result", FIRST_ID), _result("stray", STRAY_ID)
BESIDE = {"content": "Zqbeside"}
THOUGHTS: dict[str, Json] = {
    "reasoning_content": {"reasoning_content": "Zqthought"},
    "thinking": {"thinking": "Zqthought"},
    "block": {"content": [{"type": "thinking", "thinking": "Zqthought"}]},
}


@dataclass(frozen=True)
class CallForm:
    """One way to write a message with calls."""

    content: str | None
    arguments_as_text: bool

    def calling(self, **ids: str) -> Json:
        """A call for each keyword, whose argument is the text of that name."""
        calls = [self._call(name, call_id) for name, call_id in ids.items()]
        return {"role": "assistant", "content": self.content, "tool_calls": calls}

    def _call(self, name: str, call_id: str) -> Json:
        arguments = f'{{"x": "Zq{name}"}}' if self.arguments_as_text else {"x": f"Zq{name}"}
        function = {"name": TOOL.name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}


CALL_FORMS = [CallForm(content, as_text) for content in ("", None) for as_text in (False, True)]


class Probe:
    """Asks one template questions."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.inputs = inputs_of(source)
        thinking = dict.fromkeys(self.inputs & {"enable_thinking", "thinking"}, True)
        self._variables = {"tools": [tool_dict(TOOL)], "bos_token": "", "eos_token": ""} | thinking

    def prompt(self, *messages: Json, **kwargs: Any) -> str | None:
        try:
            return render(self.source, {"messages": list(messages)} | self._variables | kwargs)
        except Exception:
            return None

    def shows(self, names: str, *messages: Json, **kwargs: Any) -> bool:
        """Whether these messages render, with the named texts in this order."""
        if (prompt := self.prompt(*messages, **kwargs)) is None:
            return False
        places = [prompt.find(f"Zq{name}") for name in names.split()]
        return -1 not in places and places == sorted(places)


def learn_traits(source: str, efforts: Efforts, forwarded: bool) -> Traits:
    try:
        return traits_of(source, efforts.kwarg) if source else Traits()
    except jinja2.TemplateSyntaxError as error:
        if forwarded:
            return Traits()
        message = f"The chat template is not valid Jinja (line {error.lineno}: {error.message})."
        raise GatewayError(
            500, f"{message} Try `dialect = worker`.", code="template_error"
        ) from error


@lru_cache(maxsize=64)
def traits_of(source: str, effort_kwarg: str = "reasoning_effort") -> Traits:
    probe = Probe(source)
    takes_a_chat = probe.shows("ask", ASK) and probe.shows("", ASK, ANSWER, AGAIN)
    if not takes_a_chat:
        # The template fails even on a plain chat, so its other failures would teach us nothing.
        return Traits(probe.inputs)
    efforts = [level for level in EFFORTS if probe.shows("ask", ASK, **{effort_kwarg: level})]
    form = _call_form(probe)
    call = form.calling(call=FIRST_ID)
    off, on = (probe.prompt(ASK, **{effort_kwarg: level}) for level in ("none", "high"))
    is_switch = probe.prompt(ASK) == off != on and not probe.inputs & SWITCHES.keys()
    traits = Traits(probe.inputs, tuple(efforts), effort_is_the_switch=is_switch)
    traits = _with_calls(traits, probe, form)
    traits = _with_system(traits, probe, call)
    traits = _with_roles(traits, probe, call)
    return _with_reasoning(traits, probe, call)


def _call_form(probe: Probe) -> CallForm:
    for form in CALL_FORMS:
        if probe.shows("ask call", ASK, form.calling(call=FIRST_ID), RESULT):
            return form
    return CALL_FORMS[0]


def _with_calls(traits: Traits, probe: Probe, form: CallForm) -> Traits:
    shows = probe.shows
    call = form.calling(call=FIRST_ID)
    with_text = [ASK, call | BESIDE, RESULT]
    two_calls = form.calling(call=FIRST_ID, second=SECOND_ID)
    parallel = [ASK, two_calls, RESULT, _result("last", SECOND_ID)]
    other_id = [ASK, form.calling(call=OTHER_ID), _result("result", OTHER_ID)]
    stray_after_user = shows("ask stray", ASK, STRAY)
    stray_after_answer = shows("ask answer stray again", ASK, ANSWER, STRAY, AGAIN)
    text_keeps_its_place = shows("beside", *with_text) and not shows("result beside", *with_text)
    return replace(
        traits,
        tools=shows("tool", ASK) or shows("tool", SYSTEM, ASK),
        calls=shows("ask call", ASK, call, RESULT),
        results=shows("ask result", ASK, call, RESULT),
        arguments_as_text=form.arguments_as_text,
        null_beside_calls=form.content is None,
        text_beside_calls=shows("call", *with_text) and text_keeps_its_place,
        parallel_calls=shows("ask call second result last", *parallel),
        any_call_id=shows("ask result", *other_id),
        user_after_result=shows("ask result again", ASK, call, RESULT, AGAIN),
        orphan_results=stray_after_user and stray_after_answer,
    )


def _with_system(traits: Traits, probe: Probe, call: Json) -> Traits:
    shows = probe.shows
    in_the_middle = shows("ask answer reminder", ASK, ANSWER, REMINDER, AGAIN)
    at_the_end = shows("system ask reminder", SYSTEM, ASK, REMINDER)
    return replace(
        traits,
        system=shows("system ask", SYSTEM, ASK),
        system_after_result=shows("system ask", SYSTEM, ASK, call, RESULT),
        repeated_system=shows("system reminder ask", SYSTEM, REMINDER, ASK),
        late_system=in_the_middle and at_the_end,
    )


def _with_roles(traits: Traits, probe: Probe, call: Json) -> Traits:
    shows = probe.shows
    answer_first = shows("answer ask", ANSWER, ASK)
    call_first = not traits.calls or shows("call ask", call, RESULT, ASK)
    return replace(
        traits,
        repeated_roles=shows("ask more answer addition again", ASK, MORE, ANSWER, ADDITION, AGAIN),
        assistant_first=answer_first and call_first,
        without_user=shows("system", SYSTEM),
        empty_assistant=shows("ask again", ASK, ANSWER | {"content": ""}, AGAIN),
        other_roles=shows("ask aside", ASK, _message("narrator", "aside")),
    )


def _with_reasoning(traits: Traits, probe: Probe, call: Json) -> Traits:
    field = _reasoning_field(probe, call)
    if field != "thinking":
        return replace(traits, reasoning_field=field)
    takes_both = probe.shows("ask thought", ASK, call | THOUGHTS[field] | BESIDE, RESULT)
    return replace(traits, reasoning_field=field, text_beside_reasoning=takes_both)


def _reasoning_field(probe: Probe, call: Json) -> str | None:
    # Any template that prints a list of parts as it is would seem to read blocks.
    reads_blocks = "'thinking'" in probe.source and "[THINK]" in probe.source
    for field, thought in THOUGHTS.items():
        if field == "block" and not reads_blocks:
            continue
        if probe.shows("ask thought", ASK, call | thought, RESULT):
            return field
    return None
