"""Makes a history fit one template. A repair runs only if the template needs it, and loses no text.

A repair looks only backwards, so adding a turn never changes how earlier turns are rendered.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count, groupby, zip_longest

from msgspec.structs import replace

from gateway.chat.messages import Assistant, OtherRole, System, TextMessage, ToolResult, User
from gateway.prompt.template.traits import Traits
from gateway.schemas.text import instruction, is_text

History = list[TextMessage]
NINE_CHARACTERS = re.compile("[a-zA-Z0-9]{9}")


def has_calls(message: TextMessage) -> bool:
    return isinstance(message, Assistant) and bool(message.calls)


def has_text_beside_calls(message: TextMessage) -> bool:
    return has_calls(message) and bool(message.content)


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _merged(messages: Sequence[TextMessage]) -> TextMessage:
    return replace(messages[0], content=_paragraphs(message.content for message in messages))


def merged_answers(messages: Sequence[TextMessage]) -> Assistant[str]:
    answers = [message for message in messages if isinstance(message, Assistant)]
    return replace(
        answers[0],
        content=_paragraphs(answer.content for answer in answers),
        reasoning=_paragraphs(answer.reasoning for answer in answers),
        calls=[call for answer in answers for call in answer.calls],
    )


def _split_leading_system(history: History) -> tuple[History, History]:
    for index, message in enumerate(history):
        if not isinstance(message, System):
            return history[:index], history[index:]
    return history, []


def _merge_leading_system(history: History) -> History:
    leading, rest = _split_leading_system(history)
    return [_merged(leading), *rest] if leading else history


def _late_system_as_user(history: History) -> History:
    """A late system message stays in place, since at the top it would spoil the prompt cache."""
    leading, rest = _split_leading_system(history)
    return leading + _system_as_user(rest)


def _system_as_user(history: History) -> History:
    return [User(m.content) if isinstance(m, System) else m for m in history]


def _system_as_user_mid_turn(history: History) -> History:
    match history:
        case [*_, User()]:
            return history
        case _:
            return _system_as_user(history)


def _other_roles_as_user(history: History) -> History:
    return [User(f"{m.role}: {m.content}") if isinstance(m, OtherRole) else m for m in history]


def _result_as_user(result: ToolResult[str]) -> TextMessage:
    return User(f"Result of the tool {result.name}:\n{result.content}")


def _results_as_user(history: History) -> History:
    return [_result_as_user(m) if isinstance(m, ToolResult) else m for m in history]


def _orphans_as_user(history: History) -> History:
    repaired: History = []
    for message in history:
        match message:
            case ToolResult(answers_a_call=False):
                repaired.append(_result_as_user(message))
            case _:
                repaired.append(message)
    return repaired


def _results_after_their_calls(history: History) -> History:
    """A message that came between a call and its result moves behind the result."""
    ordered: History = []
    between: History = []
    for message in history:
        match message:
            case Assistant():
                ordered += [*between, message]
                between = []
            case ToolResult(answers_a_call=True):
                ordered.append(message)
            case _:
                between.append(message)
    return ordered + between


def _one_call_a_turn(history: History) -> History:
    """Each further call of a message becomes a message of its own, just before its result."""
    turns: History = []
    waiting: dict[str, TextMessage] = {}
    for message, following in zip_longest(history, history[1:]):
        if not isinstance(message, ToolResult):
            turns += waiting.values()
            waiting = {}
        elif message.call_id in waiting:
            turns.append(waiting.pop(message.call_id))
        match message:
            case Assistant(calls=calls) if len(calls) > 1:
                answered = following.call_id if isinstance(following, ToolResult) else None
                first = next((call for call in calls if call.id == answered), calls[0])
                others = [call for call in calls if call is not first]
                waiting = {call.id: Assistant("", calls=[call]) for call in others}
                turns.append(replace(message, calls=[first]))
            case _:
                turns.append(message)
    return [*turns, *waiting.values()]


def _short_id(call_id: str) -> str:
    if NINE_CHARACTERS.fullmatch(call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _with_short_ids(message: TextMessage) -> TextMessage:
    match message:
        case Assistant():
            calls = [replace(call, id=_short_id(call.id)) for call in message.calls]
            return replace(message, calls=calls)
        case ToolResult():
            return replace(message, call_id=_short_id(message.call_id))
        case _:
            return message


def _nine_character_ids(history: History) -> History:
    return [_with_short_ids(message) for message in history]


def _is_empty_answer(message: TextMessage) -> bool:
    match message:
        case Assistant(content="", reasoning="", calls=[]):
            return True
        case _:
            return False


def _without_empty_answers(history: History) -> History:
    return [message for message in history if not _is_empty_answer(message)]


def _merge_repeated_roles(history: History) -> History:
    merged: History = []
    for _, group in groupby(history, type):
        match run := list(group):
            case [User(), _, *_]:
                merged.append(_merged(run))
            case [Assistant(), _, *_]:
                merged.append(merged_answers(run))
            case _:
                merged += run
    return merged


def _answer_before_user(history: History) -> History:
    bridged: History = []
    in_tool_loop = False
    for message in history:
        if in_tool_loop and isinstance(message, User):
            bridged.append(Assistant("OK."))
        bridged.append(message)
        in_tool_loop = isinstance(message, ToolResult) or has_calls(message)
    return bridged


def _user_before_assistant(history: History) -> History:
    leading, rest = _split_leading_system(history)
    if not rest or isinstance(rest[0], User):
        return history
    return [*leading, User(""), *rest]


def _some_user(history: History) -> History:
    if any(isinstance(message, User) for message in history):
        return history
    leading, rest = _split_leading_system(history)
    return [*leading, User(""), *rest]


def _takes_stray_results(traits: Traits) -> bool:
    return traits.orphan_results and traits.user_after_result


# The kind under which a repair is counted, the trait that spares a template it, and the repair.
# Order matters.
REPAIRS: tuple[tuple[str, Callable[[Traits], bool], Callable[[History], History]], ...] = (
    ("history_system", lambda t: t.repeated_system, _merge_leading_system),
    ("history_system", lambda t: t.late_system, _late_system_as_user),
    ("history_system", lambda t: t.system, _system_as_user),
    ("history_roles", lambda t: t.other_roles, _other_roles_as_user),
    ("history_results", _takes_stray_results, _orphans_as_user),
    ("history_results", _takes_stray_results, _results_after_their_calls),
    ("history_results", lambda t: t.results, _results_as_user),
    ("history_system", lambda t: t.system_after_result, _system_as_user_mid_turn),
    ("history_roles", lambda t: t.empty_assistant, _without_empty_answers),
    ("history_roles", lambda t: t.repeated_roles, _merge_repeated_roles),
    ("history_calls", lambda t: t.parallel_calls, _one_call_a_turn),
    ("history_call_ids", lambda t: t.any_call_id, _nine_character_ids),
    ("history_roles", lambda t: t.user_after_result, _answer_before_user),
    ("history_roles", lambda t: t.assistant_first, _user_before_assistant),
    ("history_roles", lambda t: t.without_user, _some_user),
)


def fit_history(history: History, traits: Traits) -> tuple[History, list[str]]:
    """The history that the template accepts, and the kinds of repair that it took."""
    kinds = []
    for kind, is_spared, repair in REPAIRS:
        if is_spared(traits):
            continue
        repaired = repair(history)
        if repaired != history:
            history = repaired
            kinds.append(kind)
    # A request that is all prefill leaves no message, which few templates take.
    return history or [User("")], list(dict.fromkeys(kinds))


def with_call_ids(history: History, pattern: str) -> History:
    """Ids as the model writes them, numbered through the whole conversation."""
    numbers, renamed = count(), dict[str, str]()
    result: History = []
    for message in history:
        if isinstance(message, Assistant) and message.calls:
            ids = [pattern.format(name=call.name, number=next(numbers)) for call in message.calls]
            pairs = list(zip(message.calls, ids, strict=True))
            renamed = {call.id: new for call, new in pairs}
            message = replace(message, calls=[replace(call, id=new) for call, new in pairs])
        elif isinstance(message, ToolResult):
            message = replace(message, call_id=renamed.get(message.call_id, message.call_id))
        result.append(message)
    return result


def with_system_text(history: History, text: str) -> History:
    """The text is added to the end of the system prompt, which is made if there is none."""
    leading, rest = _split_leading_system(history)
    return [*leading[:-1], _merged([*leading[-1:], System(text)]), *rest]


NO_FIELDS: tuple[object, ...] = ({}, {"type": "object"})
"""Schemas that would tell the model nothing."""


def with_schema_shown(history: History, schema: object) -> History:
    """Show the schema at the end of the last user message, so that all before it stays cached."""
    if not isinstance(schema, dict) or schema in NO_FIELDS:
        return history
    shown = f"Answer with JSON that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    if is_text(schema):
        shown = instruction(schema)
    users = [at for at, message in enumerate(history) if isinstance(message, User)]
    if not users:
        return with_system_text(history, shown)
    last = users[-1]
    return [*history[:last], _merged([history[last], User(shown)]), *history[last + 1 :]]


def text_before_calls(history: History) -> History:
    """For a worker that renders a template which drops the text beside a call."""
    split: History = []
    for message in history:
        if has_text_beside_calls(message):
            split += [Assistant(message.content), replace(message, content="")]
        else:
            split.append(message)
    return split


def split_prefill(history: History) -> tuple[History, Assistant[str] | None]:
    """Assistant text at the end is the start of the answer."""
    end = len(history)
    for message in reversed(history):
        if not isinstance(message, Assistant) or message.calls:
            break
        end -= 1
    prefill = merged_answers(history[end:]) if history[end:] else None
    return history[:end], prefill
