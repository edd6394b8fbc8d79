"""Ollama's Go templates. Those that write one exchange are translated to Jinja.

Such a template reads `.System`, `.Prompt` and `.Response`, and Ollama runs it once for each
exchange of a chat. One that loops over `.Messages` is not translated.
"""

import re

BARE_PROMPT = "{{ .Prompt }}"
"""The template of a model that has none."""
_ACTION = re.compile(r"\{\{(-\s)?(.*?)(\s-)?\}\}", re.DOTALL)
_BLANKS = " \t\r\n"
_VALUES = {
    ".System": "turn.system",
    ".Prompt": "turn.user",
    ".Response": "turn.assistant",
    # These are empty in a chat: the first is for filling in the middle, and the second is obsolete.
    ".Suffix": "''",
    ".First": "''",
}
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_TAG_OR_WORD = re.compile(r"<[^<>\s]+>|\w+")
_ROLES = {"system", "user", "assistant", "model", "tool"}

# As in Ollama, neighbouring messages of one role are joined, and an exchange is written out once
# a message begins the next.
_LOOP = (
    "{% set turn = namespace(system='', user='', assistant='', role='', text='') %}"
    "{% for message in messages %}"
    "{% if message.role == turn.role %}{% set turn.text = turn.text + '\\n\\n' + message.content %}"
    "{% else %}{% set turn.text = message.content %}"
    "{% if (message.role == 'system' and (turn.user or turn.assistant))"
    " or (message.role == 'user' and turn.assistant) %}"
    "EXCHANGE"
    "{% set turn.system = '' %}{% set turn.user = '' %}{% set turn.assistant = '' %}"
    "{% endif %}{% endif %}"
    "{% set turn.role = message.role %}"
    "{% if message.role == 'system' %}{% set turn.system = turn.text %}"
    "{% elif message.role == 'user' %}{% set turn.user = turn.text %}"
    "{% elif message.role == 'assistant' %}{% set turn.assistant = turn.text %}{% endif %}"
    "{% endfor %}"
)


class _Untranslatable(Exception):
    pass


def has_words_of_its_own(source: str, jinja: str) -> bool:
    """Whether it puts words in a prompt that the model's own template would not.

    Tags and roles do not count, since a Jinja template may build those from variables. Nor does a
    template for tools or infill, which is Ollama's wording of the model's own format.
    """
    if ".Tools" in source or ".Suffix" in source:
        return False
    found = _TAG_OR_WORD.findall(_ACTION.sub(" ", source).lower())
    words = {each for each in found if not each.startswith("<")}
    known = re.findall(r"\w+", re.sub(r"\\[nrt]", " ", jinja).lower())
    return bool(words - _ROLES - set(known))


def as_jinja(source: str) -> str | None:
    """A template on one line that writes the same prompts, or None if this is beyond us."""
    try:
        pieces = _pieces(source)
    except _Untranslatable:
        return None
    response = _VALUES[".Response"]
    if not any(response in piece for piece in pieces):
        pieces.append(f"{{{{ {response} }}}}")
    if _open_conditions(pieces):
        return None
    # The last exchange ends where the model is to answer.
    last = pieces[: 1 + next(at for at, piece in enumerate(pieces) if response in piece)]
    ending = "".join(last) + "{% endif %}" * _open_conditions(last)
    return _LOOP.replace("EXCHANGE", "".join(pieces)) + ending


def _open_conditions(pieces: list[str]) -> int:
    return sum(piece.startswith("{% if ") for piece in pieces) - pieces.count("{% endif %}")


def _pieces(source: str) -> list[str]:
    pieces, start, trims_next = [], 0, False
    for action in [*_ACTION.finditer(source), None]:
        text = source[start : action.start() if action else None]
        text = text.lstrip(_BLANKS) if trims_next else text
        text = text.rstrip(_BLANKS) if action and action[1] else text
        if text:
            pieces.append(f"{{{{ '{text.translate(_ESCAPES)}' }}}}")
        if action:
            pieces.append(_statement(action[2].split()))
            start, trims_next = action.end(), bool(action[3])
    return pieces


def _statement(words: list[str]) -> str:
    match words:
        case ["if", *condition]:
            return f"{{% if {_condition(condition)} %}}"
        case ["else", "if", *condition]:
            return f"{{% elif {_condition(condition)} %}}"
        case ["else"]:
            return "{% else %}"
        case ["end"]:
            return "{% endif %}"
        case [name]:
            return f"{{{{ {_value(name)} }}}}"
    raise _Untranslatable


def _condition(words: list[str]) -> str:
    match words:
        case [name]:
            return _value(name)
        case ["not", name]:
            return f"not {_value(name)}"
        case ["and" | "or" as operator, *names]:
            return f" {operator} ".join(map(_value, names))
    raise _Untranslatable


def _value(name: str) -> str:
    if name not in _VALUES:
        raise _Untranslatable
    return _VALUES[name]
