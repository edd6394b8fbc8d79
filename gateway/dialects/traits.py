"""What a chat template accepts, learnt by rendering small histories with it."""

from functools import lru_cache
from typing import Any

from gateway.chat.request import EFFORTS, Json
from gateway.dialects.jinja import inputs_of, render
from gateway.prepare.traits import Traits

_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "x"}},
    "required": ["x"],
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": "probe", "description": "probe", "parameters": _PARAMETERS},
    }
]


def _said(role: str, number: int, **more: Any) -> Json:
    return {"role": role, "content": f"Zq{number}", **more}


def _calling(*numbers: int, prefix: str = "abcdefgh", as_text: bool = False, **more: Any) -> Json:
    functions = {
        n: {"name": "probe", "arguments": f'{{"x": "Zq{n}"}}' if as_text else {"x": f"Zq{n}"}}
        for n in numbers
    }
    calls = [
        {"id": f"{prefix}{n}", "type": "function", "function": function}
        for n, function in functions.items()
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls, **more}


def _result(number: int, call: int, prefix: str = "abcdefgh") -> Json:
    return _said("tool", number, tool_call_id=f"{prefix}{call}", name="probe")


@lru_cache(maxsize=64)
def traits_of(source: str, effort_kwarg: str = "reasoning_effort") -> Traits:
    inputs = inputs_of(source)
    thinking = dict.fromkeys(inputs & {"enable_thinking", "thinking"}, True)

    def shows(wanted: str, *messages: Json, **kwargs: Any) -> bool:
        """Whether these messages render, with the numbered texts in this order."""
        try:
            text = render(
                source,
                {"messages": list(messages), "tools": _TOOLS, "bos_token": "", "eos_token": ""}
                | thinking
                | kwargs,
            )
        except Exception:
            return False
        places = [text.find(f"Zq{number}") for number in wanted]
        return -1 not in places and places == sorted(places)

    user, answer = _said("user", 1), _said("assistant", 2)
    if not shows("1", user) or not shows("", user, answer, _said("user", 3)):
        # It needs something that we do not know of, so its refusals would teach us nothing.
        return Traits(inputs)
    forms: list[Json] = [
        {"as_text": as_text, "content": content}
        for content in ("", None)
        for as_text in (False, True)
    ]
    form = next(
        (form for form in forms if shows("12", user, _calling(2, **form), _result(3, 2))), forms[0]
    )
    call = _calling(2, **form)
    calls = shows("12", user, call, _result(3, 2))
    thoughts: dict[str, Json] = {
        "reasoning_content": {"reasoning_content": "Zq4"},
        "thinking": {"thinking": "Zq4"},
        "block": {"content": [{"type": "thinking", "thinking": "Zq4"}]}
        if "'thinking'" in source and "[THINK]" in source
        else {},
    }
    field = next(
        (name for name, more in thoughts.items() if shows("14", user, call | more, _result(3, 2))),
        None,
    )
    return Traits(
        inputs=inputs,
        efforts=tuple(level for level in EFFORTS if shows("1", user, **{effort_kwarg: level})),
        system=shows("01", _said("system", 0), user),
        system_after_result=shows("01", _said("system", 0), user, call, _result(3, 2)),
        repeated_system=shows("091", _said("system", 0), _said("system", 9), user),
        late_system=shows("123", user, answer, _said("system", 3), _said("user", 4))
        and shows("013", _said("system", 0), user, _said("system", 3)),
        repeated_roles=shows(
            "13245", user, _said("user", 3), answer, _said("assistant", 4), _said("user", 5)
        ),
        assistant_first=shows("21", answer, user)
        and (not calls or shows("21", call, _result(3, 2), user)),
        without_user=shows("0", _said("system", 0)),
        empty_assistant=shows("13", user, {"role": "assistant", "content": ""}, _said("user", 3)),
        other_roles=shows("13", user, _said("narrator", 3)),
        calls=calls,
        results=shows("13", user, call, _result(3, 2)),
        arguments_as_text=form["as_text"],
        null_beside_calls=form["content"] is None,
        text_beside_calls=all(
            shows(each, user, call | {"content": "Zq5"}, _result(3, 2)) for each in "25"
        ),
        parallel_calls=shows("12435", user, _calling(2, 4, **form), _result(3, 2), _result(5, 4)),
        any_call_id=shows("13", user, _calling(2, prefix="call_", **form), _result(3, 2, "call_")),
        user_after_result=shows("134", user, call, _result(3, 2), _said("user", 4)),
        orphan_results=shows("13", user, _result(3, 7))
        and shows("1234", user, answer, _result(3, 7), _said("user", 4)),
        reasoning_field=field,
        text_beside_reasoning=shows(
            "14", user, call | thoughts[field or "block"] | {"content": "Zq5"}, _result(3, 2)
        )
        or field != "thinking",
    )
