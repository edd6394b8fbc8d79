"""Tells a weak model from a wrong dialect or template, by the prompt and the raw reply."""

import re

from gateway.cli.probe.fixes import THINKING
from gateway.cli.probe.results import Advice, Raw, Reply, Verdict
from gateway.dialects.unread import looks_like_call
from gateway.families.syntax import Family, first_text
from gateway.families.table import BY_NAME, FAMILIES

THOUGHT_MARKERS = {
    marker: family
    for family in reversed(FAMILIES)
    if family.thought
    for marker in (family.thought.open, family.thought.close)
    if marker != "<|end|>"  # It ends a turn in other models.
}
TURN_MARKER = re.compile(r"<[|｜][\w▁]+[|｜]>|<(?:start|end)_of_turn>|\[/?INST\]|</s>")
OWN_TEMPLATE = "Set `chat-template-file` to the template that the model's makers publish."

WEAK = Advice(
    "model",
    "Nothing points to the dialect or the template: the model itself got this wrong.",
    "model",
    "Set `model` or `hf-repo` to a larger or less quantized model.",
)
NO_ROOM = Advice(
    "preset",
    "The model ran out of tokens or repeated itself before it had answered.",
    "reasoning-budget",
    "Set `reasoning-budget = 2048` to end long thoughts, or raise `ctx-size`.",
    {"reasoning-budget": "2048"},
)
NO_END = Advice(
    "model",
    "It wrote on and on, with no marker of a turn's end. Small and base models do that.",
    "model",
    "Set `model` to a larger instruct model. If it is one, try `chat-template-file`.",
)
NOT_LOADED = Advice(
    "server",
    "The model did not load, so this says nothing of its skill.",
    "model",
    "Do what the error says, or read `llama-gateway logs` and run `doctor`.",
)
# By words of the error's message, which may quote a log. The last row takes all others.
ERRORS = {
    **dict.fromkeys(("cannot load", "crash loop", "its fallback"), NOT_LOADED),
    "fit its schema": Advice(
        "dialect",
        "The reply was not held to the schema.",
        "dialect",
        "Set `dialect` to the model's family, or to `worker`.",
    ),
    "chat template": Advice(
        "template", "The template cannot render this.", "chat-template-file", OWN_TEMPLATE
    ),
    "maximum context length": Advice(
        "preset", "The context is too small.", "ctx-size", "Raise `ctx-size`."
    ),
    "": Advice(
        "server",
        "The request failed, so this says nothing of the model's skill.",
        "model",
        "Check the preset's `model` or `url`, and read `llama-gateway logs`.",
    ),
}


def flaw_in(reply: Reply, dialect: str | None) -> Verdict | None:
    """A fault that fails any check: markup in the answer, or a reply that does not end."""
    # The marker check's own marker may be quoted back.
    asked = str(reply.request["messages"])
    for marker, family in THOUGHT_MARKERS.items():
        if marker in reply.text and marker not in asked:
            why = f"The dialect {dialect} did not read {marker} as a thought's marker."
            advice = _other_dialect(why, family, dialect)
            return Verdict("fail", "A thought's marker is in the answer.", advice)
    if not reply.calls and reply.tools and looks_like_call(reply.text, reply.tools):
        advice = _call_syntax(reply.text, dialect)
        return Verdict("fail", "It wrote a call that was not read.", advice)
    if any(marker not in asked for marker in TURN_MARKER.findall(reply.text)):
        why = "The model marks its turns in another way than its template does."
        return Verdict("fail", "A turn's marker is in the answer.", _template(why))
    if reply.finish in (None, "length"):
        return Verdict("fail", "Its reply did not end.", NO_ROOM if reply.finish else NO_END)
    return None


def error_in(reply: Reply) -> Verdict | None:
    if reply.error is None:
        return None
    advice = next(advice for words, advice in ERRORS.items() if words in reply.error.lower())
    return Verdict("fail", "The request failed.", advice)


def repaired_call(reply: Reply, raw: Raw, dialect: str | None) -> Verdict | None:
    """Fails a call that only a repair could read, since that repair fails beside other text."""
    family = BY_NAME.get(dialect or "")
    if not family or not raw.reply or _opens_a_call(family, raw.reply):
        return None
    answer = raw.reply.rpartition(family.thought.close)[2] if family.thought else raw.reply
    if not looks_like_call(answer, reply.tools):
        return None
    if answer.lstrip().startswith(("{", "[")):
        return None if family.calls.bare else Verdict("pass", "Its call had no opener.")
    detail = "Its call is in another syntax, and was read only by a repair."
    return Verdict("fail", detail, _call_syntax(answer, dialect))


def thought_as_answer(reply: Reply, raw: Raw, dialect: str | None) -> Verdict | None:
    """A model that cannot stop thinking goes on after the empty thought that it is given."""
    family = BY_NAME.get(dialect or "")
    if not (family and family.thought and raw.reply) or reply.reasoning:
        return None
    thought, closer, answer = raw.reply.partition(family.thought.close)
    if not (closer and answer.strip() and thought.strip() and thought.strip() in reply.text):
        return None
    why = "The model thinks even when its prompt has closed the thought."
    change = "Set `reasoning = on` and `force = reasoning`."
    advice = Advice("preset", why, "reasoning", change, THINKING)
    return Verdict("fail", "Its thought came as part of the answer.", advice)


def cause_of(reply: Reply, raw: Raw, dialect: str | None, found: Advice | None) -> Advice:
    """The likeliest cause of a failure. The prompt is checked first, as it explains the rest."""
    if reply.error and found:
        return found
    if raw.prompt:
        if any(tool not in raw.prompt for tool in reply.tools) or _lacks_descriptions(reply, raw):
            return _template("The template leaves the tools out, so the model never saw them.")
        last = reply.request["messages"][-1]
        if last["role"] == "tool" and "temperature_celsius" not in raw.prompt:
            return _template("The template leaves the tool's result out.")
        if TURN_MARKER.search(last["content"]) and last["content"] in raw.prompt:
            why = "The marker reached the model unmasked, where it can end the message."
            return Advice("preset", why, "markers", "Set `markers = mask`.", {"markers": "mask"})
    if found:
        return found
    if reply.tools and not reply.calls and raw.reply and looks_like_call(raw.reply, reply.tools):
        return _call_syntax(raw.reply, dialect)
    if reply.tools and not reply.calls and _calls_in_a_fence(reply):
        return _call_syntax(reply.text, dialect)
    if not reply.calls and not reply.text.strip():
        return _template(
            "The model gave no answer at all, as it may to a prompt in a strange form."
        )
    if not raw.prompt:
        why = (
            "The reply is wrong. Its server hides the prompt, so the template may be at fault too."
        )
        return Advice("model", why, "remote-model", "Set `remote-model` to a larger model.")
    return WEAK


def _lacks_descriptions(reply: Reply, raw: Raw) -> bool:
    """A tool's name may also come from the message, or from an earlier call."""
    tools = reply.request.get("tools", ())
    return any(tool["function"]["description"][:20] not in (raw.prompt or "") for tool in tools)


def _calls_in_a_fence(reply: Reply) -> bool:
    return looks_like_call(re.sub(r"```\w*", "", reply.text), reply.tools)


def _opens_a_call(family: Family, text: str) -> bool:
    calls = family.calls
    # A header's parts come in any order.
    if family.headers and re.search(family.headers.recipient, text):
        return True
    return any(opener in text for opener in (*calls.open, calls.inner_opener) if opener)


def _match_score(family: Family, text: str) -> int:
    """How many of the family's markers a call has. Zero unless it has all that begin one."""
    calls = family.calls
    starts = [first_text(calls.head), first_text(getattr(calls.arguments, "open", ""))]
    if not any(opener in text for opener in calls.open):
        return 0
    return 1 + sum(map(bool, starts)) if all(start in text for start in starts) else 0


def _call_syntax(text: str, dialect: str | None) -> Advice:
    own = BY_NAME.get(dialect or "")
    # The table has the most general of equal families last.
    likeliest = max(reversed(FAMILIES), key=lambda family: _match_score(family, text))
    score = _match_score(likeliest, text)
    if own and score and _match_score(own, text) == score:
        why = f"The call opens as the dialect {dialect} expects, but the model botched it."
        return WEAK._replace(why=why)
    why = f"The model tried to call a tool, in a syntax that is not the dialect {dialect}'s."
    return _other_dialect(why, likeliest if score else None, dialect)


def _other_dialect(why: str, family: Family | None, dialect: str | None) -> Advice:
    if family and family.name != dialect:
        change = f"Set `dialect = {family.name}`, which reads this syntax."
        return Advice("dialect", why, "dialect", change, {"dialect": family.name})
    if dialect in BY_NAME:
        change = "Set `dialect = worker`, or `chat-template-file` to the model's own template."
    else:
        change = "Set `dialect` to the model's family, or `chat-template-file` to its own template."
    return Advice("dialect", why, "dialect", change)


def _template(why: str) -> Advice:
    return Advice("template", why, "chat-template-file", OWN_TEMPLATE)
