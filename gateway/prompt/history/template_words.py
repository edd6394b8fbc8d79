"""Keeps a template from eating parts of a client's text.

Templates look for words of their own in messages. SmolLM3's takes `/think` anywhere in the system
prompt for a switch and deletes it, which would turn `src/thinking` into `srcing`.
"""

import re
import secrets
from collections.abc import Mapping
from functools import lru_cache

import jinja2
from jinja2 import nodes
from msgspec.structs import replace

from gateway.chat.messages import Assistant, System, TextMessage, ToolResult, User
from gateway.chat.request import Json
from gateway.prompt.history.repairs import History
from gateway.prompt.template.jinja import ENVIRONMENT
from gateway.prompt.template.probe import (
    AGAIN,
    ANSWER,
    ASK,
    CALL_FORMS,
    FIRST_ID,
    RESULT,
    SYSTEM,
    Probe,
)

GAP = f"Z{secrets.token_hex(8)}"
"""Put inside such a word while the template runs, and taken out of the prompt again."""
SEARCHES = frozenset({"replace", "split", "rsplit", "partition", "rpartition", "in", "notin"})
WORD = re.compile(r"""[^\s"'\\]{3,64}""")
Words = Mapping[type, tuple[str, ...]]
"""The words that are not safe in each kind of message."""

# Each history has its message of that kind at the given index.
CALL = CALL_FORMS[0].calling(call=FIRST_ID)
PROBES = (
    (System, [SYSTEM, ASK], 0),
    (User, [ASK], 0),
    (User, [ASK, ANSWER, AGAIN], 0),
    (Assistant, [ASK, ANSWER, AGAIN], 1),
    (ToolResult, [ASK, CALL, RESULT], 2),
)


@lru_cache(maxsize=64)
def template_words(source: str, tags: tuple[str, ...]) -> Words:
    """`tags` give the prompt its structure, and masking has already decided about them."""
    try:
        searched = map(_searched_word, ENVIRONMENT.parse(source).find_all(nodes.Expr))
        words = sorted({word for word in searched if WORD.fullmatch(word)} - set(tags))
    except jinja2.TemplateSyntaxError:
        return {}
    probe, eaten = Probe(source), dict[type, tuple[str, ...]]()
    for kind, messages, index in PROBES if words else ():
        plain, *prompts = (_prompt_with(word, probe, messages, index) for word in ("", *words))
        found = [
            word
            for word, prompt in zip(words, prompts, strict=True)
            if prompt != plain.replace("Zqx", f"Zqx{word}")
        ]
        if found:
            eaten[kind] = tuple(dict.fromkeys([*eaten.get(kind, ()), *found]))
    return eaten


def _prompt_with(word: str, probe: Probe, messages: list[Json], index: int) -> str:
    changed = messages[index] | {"content": f"Zqx{word}Zqy"}
    return probe.prompt(*messages[:index], changed, *messages[index + 1 :]) or ""


def _searched_word(node: nodes.Expr) -> str:
    """The text that this expression looks for in another, if it does."""
    match node:
        case (
            nodes.Call(node=nodes.Getattr(attr=how), args=[nodes.Const(value=str(word)), *_])
            | nodes.Filter(name=how, args=[nodes.Const(value=str(word)), *_])
            | nodes.Compare(expr=nodes.Const(value=str(word)), ops=[nodes.Operand(op=how)])
        ) if how in SEARCHES:
            return word
        case _:
            return ""


def protect(history: History, eaten: Words, gap: str) -> History:
    """Break up each such word, unless the client means it for the template."""
    return [_protected(message, eaten.get(type(message), ()), gap) for message in history]


def _protected(message: TextMessage, words: tuple[str, ...], gap: str) -> TextMessage:
    text = message.content

    def broken_up(found: re.Match[str]) -> str:
        is_meant = not isinstance(message, ToolResult) and _stands_alone(found)
        return found[0] if is_meant else found[0][0] + gap + found[0][1:]

    if not any(word in text for word in words):
        return message
    return replace(message, content=re.sub("|".join(map(re.escape, words)), broken_up, text))


def _stands_alone(found: re.Match[str]) -> bool:
    """A switch is a word of its own at either end of a line, or a sentence of its own."""
    text, start, end = found.string, found.start(), found.end()
    before = text[max(start - 80, 0) : start].rpartition("\n")[2]
    after = text[end : end + 80].partition("\n")[0]
    if re.search(r"(?:[\w/~:-]|\W\.|^\.)$", before) or re.match(r"[\w/-]|\.\w", after):
        return False  # It is part of a path, an address or a longer word.
    begins = before.rstrip()[-1:] in ("", ".", "!", "?", "。")
    return begins or not after.strip(" \t\r.!")
