"""Every spelling in which clients ask for thinking, read as one intent."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.chat.errors import bad_request
from gateway.chat.request import EFFORTS, NO_EFFORT, Json, Thinking
from gateway.web.fields import convert

Budget = Annotated[int, Meta(ge=-1)] | None
NO_PREFERENCE = ("auto", "default", "adaptive", "")


class Options(Struct):
    """The objects under `reasoning` and `thinking`."""

    type: str | None = None
    enabled: bool | None = None
    effort: str | None = None
    max_tokens: Budget = None
    budget_tokens: Budget = None


class Spellings(Struct):
    enable_thinking: bool | None = None
    think: bool | str | None = None
    thinking: bool | str | Options | None = None
    reasoning: bool | str | Options | None = None
    reasoning_effort: str | None = None
    thinking_budget: Budget = None
    thinking_budget_tokens: Budget = None
    reasoning_budget_tokens: Budget = None
    thinking_token_budget: Budget = None


THINKING_FIELDS = Spellings.__struct_fields__
SWITCH_WORDS = {"enabled": True, "on": True, "true": True, "disabled": False, "false": False}


def read_thinking(body: Json) -> Thinking:
    sent = convert(body, Spellings)
    values: list[bool | str | None] = [sent.enable_thinking, sent.think]
    budgets = [sent.thinking_budget, sent.thinking_budget_tokens, sent.reasoning_budget_tokens]
    budgets.append(sent.thinking_token_budget)
    for value in (sent.thinking, sent.reasoning):
        if isinstance(value, Options):
            values += [value.type, value.enabled, value.effort]
            budgets += [value.max_tokens, value.budget_tokens]
        else:
            values.append(value)
    values.append(sent.reasoning_effort)
    words = [
        word.lower()
        for word in values
        if isinstance(word, str) and word.lower() not in NO_PREFERENCE
    ]
    if unknown := [word for word in words if word not in (*EFFORTS, *NO_EFFORT, *SWITCH_WORDS)]:
        raise bad_request(
            f"Unknown thinking level {unknown[0][:50]!r}. Use one of {', '.join(EFFORTS)}.",
            "reasoning_effort",
        )
    switches = [value for value in values if isinstance(value, bool)]
    switches += [SWITCH_WORDS[word] for word in words if word in SWITCH_WORDS]
    effort = next((word for word in words if word not in SWITCH_WORDS), None)
    budget = next((tokens for tokens in budgets if tokens is not None and tokens >= 0), None)
    if switches:
        return Thinking(all(switches), effort, budget)
    if budget and not effort:
        return Thinking(True, None, budget)
    return Thinking(None, effort, budget)
