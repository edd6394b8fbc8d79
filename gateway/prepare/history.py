"""Makes a history fit one template. Each repair runs only if the template needs it, and loses no text.

A repair looks only backwards, so adding a turn never changes how earlier turns are rendered.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from itertools import groupby

from gateway.chat.request import Json
from gateway.prepare.traits import Traits

History = list[Json]
KNOWN_ROLES = ("system", "user", "assistant", "tool")


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def merged(messages: History) -> Json:
    """Several messages of one role as one."""
    if len(messages) == 1:
        return messages[0]
    texts = {
        key: "\n\n".join(filter(None, (m.get(key) for m in messages)))
        for key in ("content", "reasoning_content")
    }
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return messages[0] | {
        key: value for key, value in (texts | {"tool_calls": calls}).items() if value
    }


def _leading_system(history: History) -> int:
    return next(
        (index for index, message in enumerate(history) if message["role"] != "system"),
        len(history),
    )


def _merge_leading_system(history: History) -> History:
    count = _leading_system(history)
    return [merged(history[:count]), *history[count:]] if count else history


def _late_system_as_user(history: History) -> History:
    """It stays where it is: moved to the top, it would spoil the cache of all that came before."""
    count = _leading_system(history)
    return history[:count] + [
        _user(m["content"]) if m["role"] == "system" else m for m in history[count:]
    ]


def _system_as_user(history: History) -> History:
    return [_user(m["content"]) if m["role"] == "system" else m for m in history]


def _system_as_user_mid_turn(history: History) -> History:
    return _system_as_user(history) if history and history[-1]["role"] != "user" else history


def _other_roles_as_user(history: History) -> History:
    return [
        m if m["role"] in KNOWN_ROLES else _user(f"{m['role']}: {m['content']}") for m in history
    ]


def _result_as_user(result: Json) -> Json:
    return _user(f"Result of the tool {result['name']}:\n{result['content']}")


def _results_as_user(history: History) -> History:
    return [_result_as_user(m) if m["role"] == "tool" else m for m in history]


def _orphans_as_user(history: History) -> History:
    return [_result_as_user(m) if m.get("orphan") else m for m in history]


def _results_after_their_calls(history: History) -> History:
    """A message that came between a call and its result moves behind the result."""
    ordered: History = []
    between: History = []
    for message in history:
        if message["role"] == "assistant":
            ordered += [*between, message]
            between = []
        else:
            (
                ordered if message["role"] == "tool" and not message.get("orphan") else between
            ).append(message)
    return ordered + between


def _one_call_a_turn(history: History) -> History:
    def turns() -> Iterator[Json]:
        waiting: dict[str, Json] = {}
        for index, message in enumerate([*history, {"role": ""}]):
            if message["role"] != "tool":
                yield from waiting.values()
                waiting = {}
            elif message["tool_call_id"] in waiting:
                yield waiting.pop(message["tool_call_id"])
            if len(calls := message.get("tool_calls", ())) > 1:
                answered = (
                    history[index + 1].get("tool_call_id") if index + 1 < len(history) else None
                )
                first = next((call for call in calls if call["id"] == answered), calls[0])
                waiting = {
                    c["id"]: {"role": "assistant", "content": "", "tool_calls": [c]}
                    for c in calls
                    if c is not first
                }
                yield message | {"tool_calls": [first]}
            elif message["role"]:
                yield message

    return list(turns())


def _nine_character_ids(history: History) -> History:
    def short(call_id: str) -> str:
        return (
            call_id
            if re.fullmatch("[a-zA-Z0-9]{9}", call_id)
            else hashlib.sha256(call_id.encode()).hexdigest()[:9]
        )

    def renamed(message: Json) -> Json:
        if "tool_calls" in message:
            return message | {
                "tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]
            }
        return (
            message | {"tool_call_id": short(message["tool_call_id"])}
            if message["role"] == "tool"
            else message
        )

    return [renamed(message) for message in history]


def _without_empty_answers(history: History) -> History:
    return [
        m
        for m in history
        if m["role"] != "assistant" or m["content"] or "tool_calls" in m or "reasoning_content" in m
    ]


def _merge_repeated_roles(history: History) -> History:
    groups = [
        (role, list(group)) for role, group in groupby(history, lambda message: message["role"])
    ]
    return [
        m
        for role, group in groups
        for m in ([merged(group)] if role in ("user", "assistant") else group)
    ]


def _answer_before_user(history: History) -> History:
    bridged: History = []
    for message in history:
        if (
            message["role"] == "user"
            and bridged
            and (bridged[-1]["role"] == "tool" or "tool_calls" in bridged[-1])
        ):
            bridged.append({"role": "assistant", "content": "OK."})
        bridged.append(message)
    return bridged


def _user_before_assistant(history: History) -> History:
    count = _leading_system(history)
    needed = count < len(history) and history[count]["role"] != "user"
    return [*history[:count], _user(""), *history[count:]] if needed else history


def _some_user(history: History) -> History:
    count = _leading_system(history)
    return (
        history
        if any(m["role"] == "user" for m in history)
        else [*history[:count], _user(""), *history[count:]]
    )


# The kind under which a repair is counted, whether a template needs it, and the repair. Order matters.
REPAIRS: tuple[tuple[str, Callable[[Traits], bool], Callable[[History], History]], ...] = (
    ("history_system", lambda t: not t.repeated_system, _merge_leading_system),
    ("history_system", lambda t: not t.late_system, _late_system_as_user),
    ("history_system", lambda t: not t.system, _system_as_user),
    ("history_roles", lambda t: not t.other_roles, _other_roles_as_user),
    ("history_results", lambda t: not (t.orphan_results and t.user_after_result), _orphans_as_user),
    (
        "history_results",
        lambda t: not (t.orphan_results and t.user_after_result),
        _results_after_their_calls,
    ),
    ("history_results", lambda t: not t.results, _results_as_user),
    ("history_system", lambda t: not t.system_after_result, _system_as_user_mid_turn),
    ("history_roles", lambda t: not t.empty_assistant, _without_empty_answers),
    ("history_roles", lambda t: not t.repeated_roles, _merge_repeated_roles),
    ("history_calls", lambda t: not t.parallel_calls, _one_call_a_turn),
    ("history_call_ids", lambda t: not t.any_call_id, _nine_character_ids),
    ("history_roles", lambda t: not t.user_after_result, _answer_before_user),
    ("history_roles", lambda t: not t.assistant_first, _user_before_assistant),
    ("history_roles", lambda t: not t.without_user, _some_user),
)


def fit_history(history: History, traits: Traits) -> tuple[History, list[str]]:
    """The history that the template accepts, and the kinds of repair that it took."""
    kinds = []
    for kind, needed, repair in REPAIRS:
        if needed(traits) and (repaired := repair(history)) != history:
            history = repaired
            kinds.append(kind)
    # A request that is all prefill leaves no message, which few templates take.
    return history or [_user("")], list(dict.fromkeys(kinds))


def text_before_calls(history: History) -> History:
    """For a worker that renders a template which drops the text beside a call."""
    split: History = []
    for message in history:
        if message["content"] and "tool_calls" in message:
            split += [
                {"role": "assistant", "content": message["content"]},
                message | {"content": ""},
            ]
        else:
            split.append(message)
    return split


def split_prefill(history: History) -> tuple[History, Json | None]:
    """Assistant text at the end is the start of the answer."""
    end = len(history)
    while end and history[end - 1]["role"] == "assistant" and "tool_calls" not in history[end - 1]:
        end -= 1
    return history[:end], merged(history[end:]) if history[end:] else None
