"""All the work on a request before the first token. It is pure, and runs in the sandbox."""

import re
import secrets
from dataclasses import dataclass, field, replace
from functools import lru_cache

import msgspec

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.messages import Assistant, Media, TextMessage, Tool
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.families.syntax import Efforts, Family
from gateway.families.table import PLAIN, THINK, family_of
from gateway.observe.misses.footprint import Footprint, footprint_of
from gateway.presets.model import Profile
from gateway.prompt.boundaries import Boundaries, with_tags, without_tags
from gateway.prompt.grammar.constraints import (
    answer_grammar,
    foreign_format,
    forwarded_format,
    forwarded_tools,
    turn_grammar,
)
from gateway.prompt.grammar.turn import Grammar
from gateway.prompt.history.attachments import with_usable_attachments
from gateway.prompt.history.inline_thoughts import lift_inline_thought
from gateway.prompt.history.markers import BAR
from gateway.prompt.history.masking import Masking, structure_tags
from gateway.prompt.history.normalise import Normaliser
from gateway.prompt.history.pairing import pair_calls
from gateway.prompt.history.repairs import (
    History,
    fit_history,
    has_calls,
    has_text_beside_calls,
    split_prefill,
    text_before_calls,
    with_call_ids,
    with_schema_shown,
)
from gateway.prompt.history.template_words import GAP, eaten_texts, protect
from gateway.prompt.opening import Opening, open_turn
from gateway.prompt.template.calls_in_text import with_calls_in_text
from gateway.prompt.template.render import learn_traits, render_prompt
from gateway.prompt.template.thinking import ThinkingKwargs, ThinkingSource, settle
from gateway.prompt.template.tools import normal_tools
from gateway.prompt.template.wire import message_dict, part_dict
from gateway.schemas.text import is_text

MEDIA_NONCE = secrets.token_hex(8)
REASONS = re.compile("think|reason|channel", re.IGNORECASE)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n\n"
)
_family = lru_cache(maxsize=64)(family_of)


@dataclass(frozen=True)
class ModelText:
    """What a prompt depends on, besides the request."""

    template: str
    tool_template: str = ""
    bos: str = ""
    eos: str = ""
    add_bos: bool = False
    media_marker: str = "<__media__>"
    prefill: bool = True
    markers: str = ""
    """The texts that a client must not be able to write as tokens, with NUL between them."""
    chat_route: bool = True
    """Whether the worker can render and parse by itself."""
    senses: frozenset[str] = frozenset({"vision", "audio"})
    context_size: int = 0
    """In tokens, or 0 if it is not known."""
    foreign: bool = False
    """Its server is no llama.cpp, so it takes no grammar and no prefill."""


@dataclass
class Plan:
    family: str | None
    """None for forwarding."""
    switch: ThinkingKwargs
    footprint: Footprint
    repairs: list[str] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    masked: bool = False
    tags: tuple[str, ...] = ()
    """What is masked besides the model's control tokens."""
    can_prefill: bool = True
    opening: Opening = field(default_factory=Opening)
    prompt: str = ""
    plain_markers: list[int] = field(default_factory=list)
    """Where the client's own markers begin in the prompt, if they are kept unmasked."""
    boundaries: Boundaries = field(default_factory=Boundaries)
    grammar: Grammar | None = None
    answer_grammar: str = ""
    """For a forwarded answer that has to be continued under its schema."""
    forwarded: Json = field(default_factory=dict)
    """The messages, tools and constraints for the worker's chat route. Send `for_worker()`."""

    def for_worker(self) -> Json:
        """`forwarded` as JSON. Its parts stay typed until now, since media is fetched into them."""
        if not self.media:
            return self.forwarded
        messages = [_with_part_dicts(message) for message in self.forwarded["messages"]]
        return self.forwarded | {"messages": messages}


@lru_cache(maxsize=64)
def _speaks_of_thoughts(template: str) -> bool:
    return REASONS.search(template) is not None


def _with_part_dicts(message: Json) -> Json:
    if isinstance(message["content"], str):
        return message
    return message | {"content": [part_dict(part) for part in message["content"]]}


def make_plan(model: ModelText, request: ChatRequest, profile: Profile) -> Plan:
    return Planner(model, request, profile).plan()


class Planner:
    """Owns one request's way to a plan: the template's family and traits, and the media."""

    def __init__(self, model: ModelText, request: ChatRequest, profile: Profile) -> None:
        self._model, self._request, self._profile = model, request, profile
        self._source = (request.tools and model.tool_template) or model.template
        self._family: Family | None = None
        if self._source:
            self._family = _family(model.tool_template or model.template, profile.dialect)
        if self._family is None and not model.chat_route:
            self._family, self._source = PLAIN, self._source or CHATML
        if self._family is PLAIN and request.callable_tools:
            message = (
                "This model's template is of no known family, and its worker cannot parse calls."
            )
            raise bad_request(
                f"{message} Leave out `tools`, or set the preset's `dialect` or `engine`.", "tools"
            )
        # Even a forwarded model's family says how it is switched and how it marks a thought.
        self._known = self._family or _family(self._source, "auto")
        self._efforts = self._known.efforts if self._known else Efforts()
        self._traits = learn_traits(self._source, self._efforts, forwarded=self._family is None)
        if not profile.repair_history:
            self._traits = replace(self._traits, text_beside_calls=True)
        self._normaliser = Normaliser(MEDIA_NONCE)
        self._prefill_has_closed = False

    def plan(self) -> Plan:
        request, profile, family = self._request, self._profile, self._family
        history = self._history()
        tools = normal_tools(request.tools)
        kwargs = request.template_kwargs
        tags = structure_tags(self._source, self._known)
        masking = Masking(self._model.markers, tags, has_tools=bool(tools))
        safe = None if profile.markers == "raw" else masking.masked(history, tools, kwargs)
        masked = safe is not None
        # Only a prompt that we render, without media, can be sent as a mix of text and tokens.
        can_keep = family is not None and not self._normaliser.media
        kept = masked and can_keep and profile.markers == "keep"
        sent_tools = tools
        if safe:
            history, tools, kwargs = safe
        if profile.markers != "raw" and (eaten := eaten_texts(self._source, tags)):
            # Only the template is to be misled, unless the worker renders it.
            gap = GAP if family else BAR
            protected = protect(history, eaten, gap)
            if protected != history and not family:
                masked, tags = True, (*tags, *sorted(set().union(*eaten.values())))
            history = protected
        if profile.repair_history and not self._traits.calls:
            syntax = self._known.calls if self._known else None
            history = [with_calls_in_text(message, syntax) for message in history]
        preset = Thinking(profile.thinking, profile.effort, profile.thinking_budget)
        sources = [
            ThinkingSource("preset", preset, profile.template_kwargs),
            ThinkingSource("request", request.thinking, kwargs),
        ]
        switch = settle(sources, self._traits, self._efforts)
        plan = Plan(family.name if family else None, switch, footprint_of(request))
        plan.masked, plan.tags = masked and not kept, tags
        plan.can_prefill = self._model.prefill

        history, prefill = split_prefill(history) if self._model.prefill else (history, None)
        if family:
            history = with_tags(history, request.messages, self._source)
        plan.repairs += self._normaliser.repairs
        if profile.repair_history:
            history, repairs = fit_history(history, self._traits)
            plan.repairs += repairs
            if self._known and self._known.calls.call_id:
                history = with_call_ids(history, self._known.calls.call_id)
        if masked:
            plan.repairs.append("marker")
        if not self._traits.text_beside_calls and any(map(has_text_beside_calls, history)):
            plan.repairs.append("history_call_text")
        if family is None:
            self._forward(plan, history, prefill, tools)
            return plan
        self._render_turn(plan, family, history, prefill, tools)
        plan.grammar = self._grammar(plan, family, sent_tools if kept else tools)
        if kept:
            plan.prompt, plan.plain_markers = masking.whole.unmask_with_places(plan.prompt)
            plan.boundaries = plan.boundaries.without(plan.plain_markers)
        return plan

    def _history(self) -> History:
        request, profile = self._request, self._profile
        messages, notes = with_usable_attachments(
            request.messages, self._model.senses, profile.fetch_media
        )
        history = self._normaliser.messages(messages)
        self._normaliser.repairs += notes
        if profile.schema_in_prompt and request.schema is not None:
            if self._has_room_for(request.schema):
                history = with_schema_shown(history, request.schema)
            else:
                self._normaliser.repairs.append("schema_not_shown")
        thoughts = (self._known.thought if self._known else None, THINK)
        tags = [(thought.open, thought.close) for thought in thoughts if thought]
        if history and self._model.prefill and not has_calls(history[-1]):
            lifted = lift_inline_thought(history[-1], tags)
            self._prefill_has_closed = lifted is not history[-1]
            history[-1] = lifted
        if not profile.repair_history:
            return history
        if self._traits.reasoning_field:
            history = [lift_inline_thought(message, tags) for message in history]
        history, repairs = pair_calls(history)
        self._normaliser.repairs += repairs
        return history

    def _has_room_for(self, schema: object) -> bool:
        """A character for each token of the context leaves about two thirds of it free."""
        size = self._model.context_size
        return not size or len(msgspec.json.encode(schema)) <= size

    def _render_turn(
        self,
        plan: Plan,
        family: Family,
        history: History,
        prefill: Assistant[str] | None,
        tools: list[Tool],
    ) -> None:
        model, normaliser = self._model, self._normaliser
        # A client's own grammar holds from the first token, which leaves no room for a thought.
        think = False if self._request.fields.get("grammar") else plan.switch.thinking.enabled
        prompt = self._render(family, history, tools, plan.switch.kwargs)
        if not self._may_think_unasked(family):
            family = replace(family, always_thinks=False)
        if self._prefill_has_closed:
            think = False
        prompt, plan.opening = open_turn(family, prompt, think, prefill)
        # The worker adds its own.
        plan.prompt = prompt.removeprefix(model.bos) if model.add_bos else prompt
        if normaliser.media:
            plan.media = [
                normaliser.media[int(index)] for index in normaliser.placeholder.findall(prompt)
            ]
            plan.prompt = normaliser.placeholder.sub(lambda _: model.media_marker, plan.prompt)
        plan.prompt, plan.boundaries = without_tags(plan.prompt, family)

    def _may_think_unasked(self, family: Family) -> bool:
        """A sibling that never thinks, or one with a switch of its own, needs no empty thought."""
        knows_thoughts = family.thought is not None and family.thought.close in self._source
        return knows_thoughts and not self._traits.effort_is_the_switch

    def _grammar(self, plan: Plan, family: Family, tools: list[Tool]) -> Grammar | None:
        marks_thoughts = family.thought is not None and _speaks_of_thoughts(self._source)
        thinks = marks_thoughts and plan.switch.thinking.enabled is not False
        return turn_grammar(family, self._request, tools, plan.opening, thinks)

    def _forward(
        self, plan: Plan, history: History, prefill: Assistant[str] | None, tools: list[Tool]
    ) -> None:
        request = self._request
        if not self._traits.text_beside_calls and self._traits.repeated_roles:
            history = text_before_calls(history)
        if prefill and prefill.content:
            messages = [*history, prefill]
            plan.opening = Opening(answer=prefill.content)
        else:
            messages = history
        plan.forwarded["messages"] = [self._forwarded_message(message) for message in messages]
        plan.media = self._normaliser.media
        if tools:
            plan.forwarded["tools"] = forwarded_tools(request, tools, self._model.foreign)
        if request.schema is not None and self._model.foreign:
            plan.forwarded |= foreign_format(request.schema)
        elif request.schema is not None:
            plan.answer_grammar = answer_grammar(request)
            grammar = plan.answer_grammar if plan.opening.answer else None
            if not tools and (grammar := grammar or self._forwarded_grammar(plan, history)):
                plan.forwarded["grammar"] = grammar
            elif not plan.opening.answer and not is_text(request.schema):
                plan.forwarded["response_format"] = forwarded_format(request.schema)

    def _forwarded_message(self, message: TextMessage) -> Json:
        content = self._normaliser.with_media(message.content)
        return message_dict(message, arguments_as_text=True) | {"content": content}

    def _forwarded_grammar(self, plan: Plan, history: History) -> str | None:
        """Our own grammar, where we can tell how the prompt will end and a thought is marked."""
        if not self._known and _speaks_of_thoughts(self._source) and THINK.open not in self._source:
            return None
        family = self._known or PLAIN
        try:
            prompt = self._render(
                family, history, [], {"enable_thinking": True} | plan.switch.kwargs
            )
        except GatewayError:
            return None
        opening = open_turn(family, prompt, None, None)[1]
        grammar = self._grammar(replace(plan, opening=opening), family, [])
        in_thought = family.thought and opening.lead == family.thought.open
        return grammar.text("thought" if in_thought else "start") if grammar else None

    def _render(self, family: Family, history: History, tools: list[Tool], kwargs: Json) -> str:
        variables = {"bos_token": self._model.bos, "eos_token": self._model.eos} | kwargs
        prompt = render_prompt(self._source, self._traits, family, history, tools, variables)
        return prompt.replace(GAP, "")
