"""A `pattern` or `format` as an automaton."""

import functools
import importlib
import itertools
import re
import warnings
from typing import Any

from gateway.schemas.automaton import (
    ANY,
    Automaton,
    Chars,
    Inexpressible,
    chars_of,
    common,
    explore,
    others,
    union,
)

_parser: Any = importlib.import_module("re._parser")  # it has no type stubs

_MAX_NODES = 12_000
_MAX_STEPS = 150_000
_MAX_PATTERN_CHARS = 10_000

_BLANK = chars_of(" \t\n\r\f\v")
_WORD: Chars = ((48, 57), (65, 90), (95, 95), (97, 122))
# Engines disagree about which of these are spaces, so neither \s nor \S writes them.
_ODD_SPACES = (
    *chars_of("\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
    (0x2000, 0x200A),
)
_CATEGORIES = {
    "CATEGORY_DIGIT": ((48, 57),),
    "CATEGORY_NOT_DIGIT": others(((48, 57),)),
    "CATEGORY_WORD": _WORD,
    "CATEGORY_NOT_WORD": others(_WORD),
    "CATEGORY_SPACE": _BLANK,
    "CATEGORY_NOT_SPACE": others(union(_BLANK + _ODD_SPACES)),
}
_DOT = others(chars_of("\n\r\u2028\u2029"))

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = rf"(\d\d{_FOURTH}|{_FOURTH}00)"
_DATE = rf"(\d\d\d\d-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"  # noqa: E501
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d+)?(Z|[+-]{_CLOCK})?"
# Hyphens go uncounted, so this stays short of the limit of 63.
_LABEL = "[A-Za-z0-9](-*[A-Za-z0-9]){0,47}"
_HOST = rf"{_LABEL}(\.{_LABEL})"
# What browsers, pydantic and zod take for a URL, which is more than RFC 3986 allows.
_URI_CHAR = r'[^\x00-\x20\x7f"<>\\]'
_URI_TEXT = r'[^\x00-\x1f\x7f"<>\\]'
_URI_REST = rf"([/?#]{_URI_TEXT}*)?"
_NAME_CHAR = r"[^\x00-\x2c/:-@\[-^`{-}\x7f]"
_AUTHORITY = rf"([\w.~%!$&'()*+,;=:@-]+@)?({_NAME_CHAR}+|\[[0-9a-fA-F:.]{{2,45}}\])(:\d{{1,5}})?"
_AFTER_SCHEME = rf"//{_AUTHORITY}{_URI_REST}|///{_URI_TEXT}*|/?[\w~+%.?-]{_URI_CHAR}*"
_URI = rf"[a-zA-Z][a-zA-Z0-9+.-]*:({_AFTER_SCHEME})"
_SECONDS = r"\d+([.,]\d+)?S"
_SPAN = rf"T(\d+H(\d+M)?({_SECONDS})?|\d+M({_SECONDS})?|{_SECONDS}|\d+\.\d+[HM])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = "[0-9a-fA-F]{1,4}"
_SHORT_IPV6 = (
    (f"({_GROUP}:){{{left}}}:" if left else "::")
    + (f"({_GROUP}(:{_GROUP}){{0,{6 - left}}})?" if left < 7 else "")
    for left in range(8)
)
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"-?P(\d+W|{_SPAN}|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_SPAN})?)",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "email": rf"[\w%+'-](\.?[\w%+'-]){{0,55}}@{_HOST}+",
    "hostname": rf"{_HOST}*\.?",
    "ipv4": _IPV4,
    "ipv6": "|".join([f"{_GROUP}(:{_GROUP}){{7}}", *_SHORT_IPV6, f"(::|::ffff:|64:ff9b::){_IPV4}"]),
    "uri": _URI,
    "uri-reference": rf"{_URI}|[\w.~-]*{_URI_REST}",
    "json-pointer": "(/([^~/]|~[01])*)*",
}


_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*(?:\]|\\?\Z)|\(\?P<", re.DOTALL)
_CLASS_PIECE = re.compile(r"\\[dswDSW]-|-\\[dswDSW]|\\.|\[", re.DOTALL)
_RESPELLED = {"\\A": "^", "\\Z": "$", "\\z": "$", "(?P<": "(?<", "[": "\\["}
_RESPELLED |= {f"\\{char}": f"\\x{ord(char):02x}" for char in " !\"#%&',-:;<=>@_`~"}
_RESPELLED |= {f"\\{name}-": f"\\{name}\\x2d" for name in "dswDSW"}
_RESPELLED |= {f"-\\{name}": f"\\x2d\\{name}" for name in "dswDSW"}


def portable(pattern: str) -> str:
    """Respells what only a lenient engine takes, such as `\\_` and `[\\w-.]`."""

    def respell(found: re.Match[str]) -> str:
        if found[0].startswith("[") and found.re is _PIECE:
            return "[" + _CLASS_PIECE.sub(respell, found[0][1:])
        return _RESPELLED.get(found[0], found[0])

    return _PIECE.sub(respell, pattern)


def format_pattern(name: Any) -> str | None:
    return f"^({FORMATS[name]})$" if isinstance(name, str) and name in FORMATS else None


@functools.lru_cache(maxsize=256)
def automaton_of(pattern: str) -> Automaton | None:
    """The texts that contain a match, or None if that is beyond us."""
    try:
        items = _parse(pattern)
        # A lookahead at the very start is one more pattern for the same text. Others are relaxed.
        conditions = []
        while len(items) > 1 and str(items[0][1]) == "AT_BEGINNING" and _looks_ahead(*items[1]):
            kind, (_, inside) = items.pop(1)
            condition = _Search([items[0], *inside]).automaton()
            conditions.append(condition if str(kind) == "ASSERT" else ~condition)
        return functools.reduce(Automaton.__and__, conditions, _Search(items).automaton())
    except (Inexpressible, RecursionError):
        return None


@functools.lru_cache(maxsize=256)
def as_run(pattern: str) -> tuple[Chars, int, int | None] | None:
    """The class and counts of a pattern like `^[a-z]{1,5000}$`, which needs no state per count."""
    try:
        start, (kind, (low, high, ((inner, argument),))), end = _parse(pattern)
    except (Inexpressible, TypeError, ValueError):
        return None
    anchored = (str(start[1]), str(end[1])) == ("AT_BEGINNING", "AT_END")
    if not anchored or not str(kind).endswith("REPEAT"):
        return None
    chars = _chars(str(inner), argument)
    return (chars, low, None if high == _parser.MAXREPEAT else high) if chars else None


def _looks_ahead(kind: Any, argument: Any) -> bool:
    return str(kind) in ("ASSERT", "ASSERT_NOT") and argument[0] == 1


def _parse(pattern: str) -> list[Any]:
    if len(pattern) > _MAX_PATTERN_CHARS:
        raise Inexpressible
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(re.sub(r"(?<!\\)\(\?<(?=[A-Za-z_])", "(?P<", portable(pattern)))
    except (re.error, OverflowError, RecursionError):
        raise Inexpressible from None
    if parsed.state.flags & re.IGNORECASE:
        raise Inexpressible
    return list(parsed)


def _chars(kind: str, argument: Any) -> Chars | None:
    """The characters of an item that matches just one."""
    match kind:
        case "LITERAL":
            return common(((argument, argument),), ANY)
        case "NOT_LITERAL":
            return others(((argument, argument),))
        case "RANGE":
            return common((argument,), ANY)
        case "CATEGORY":
            return _CATEGORIES[str(argument)]
        case "ANY":
            return _DOT
        case "IN":
            chars = union(
                span for inner, value in argument for span in _chars(str(inner), value) or ()
            )
            if str(argument[0][0]) != "NEGATE":
                return chars
            spaces = any(str(value) == "CATEGORY_SPACE" for _, value in argument)
            return others(union(chars + _ODD_SPACES) if spaces else chars)
    return None


class _Search:
    """A nondeterministic automaton for "contains a match", and its subset construction."""

    def __init__(self, items: list[Any]) -> None:
        self.reads: dict[int, tuple[Chars, int]] = {}
        self.skips: list[list[tuple[str, int]]] = []  # (the anchor that must hold, target)
        self.steps = 0
        self.end = self._loop()
        self.start = self._loop()
        self.skips[self.start].append(("", self._sequence(items, self.end)))

    def _node(self, *targets: int, anchor: str = "") -> int:
        self._spend(1)
        if len(self.skips) > _MAX_NODES:
            raise Inexpressible
        self.skips.append([(anchor, target) for target in targets])
        return len(self.skips) - 1

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise Inexpressible

    def _loop(self) -> int:
        node = self._node()
        self.reads[node] = (ANY, node)
        return node

    def _sequence(self, items: Any, then: int) -> int:
        self._spend(1)
        for kind, argument in reversed(list(items)):
            then = self._item(str(kind), argument, then)
        return then

    def _item(self, kind: str, argument: Any, then: int) -> int:
        if (chars := _chars(kind, argument)) is not None:
            node = self._node()
            self.reads[node] = (chars, then)
            return node
        match kind:
            case "SUBPATTERN":
                return self._sequence(argument[3], then)
            case "BRANCH":
                return self._node(*(self._sequence(branch, then) for branch in argument[1]))
            case "MAX_REPEAT" | "MIN_REPEAT":
                low, high, inside = argument
                node = self._node(then)
                if high == _parser.MAXREPEAT:
                    self.skips[node].append(("", self._sequence(inside, node)))
                else:
                    for _ in range(high - low):
                        node = self._node(then, self._sequence(inside, node))
                for _ in range(low):
                    node = self._sequence(inside, node)
                return node
            case "AT":
                return self._node(then, anchor=str(argument).removesuffix("_STRING"))
            case "ASSERT" | "ASSERT_NOT":
                return then
        raise Inexpressible

    def _closure(self, nodes: frozenset[int], closed: tuple[str, ...]) -> set[int]:
        found, pending = set(nodes), list(nodes)
        while pending:
            for anchor, target in self.skips[pending.pop()]:
                if target not in found and anchor not in closed:
                    found.add(target)
                    pending.append(target)
        self._spend(len(found))
        return found

    def automaton(self) -> Automaton:
        # The spare node tells the start of the text from later places.
        first = frozenset({self.start, self._node()})

        def passed(state: frozenset[int]) -> tuple[str, ...]:
            return () if state == first else ("AT_BEGINNING",)

        def step(state: frozenset[int]) -> list[tuple[Chars, frozenset[int]]]:
            nodes = self._closure(state, ("AT_END", *passed(state)))
            if self.end in nodes:
                return [(ANY, frozenset({self.end}))]
            spans = [
                (span, self.reads[node][1])
                for node in nodes & self.reads.keys()
                for span in self.reads[node][0]
            ]
            cuts = sorted({cut for (low, high), _ in spans for cut in (low, high + 1)})
            self._spend(len(cuts) * len(spans) // 16)
            moves: list[tuple[Chars, frozenset[int]]] = []
            for low, stop in itertools.pairwise(cuts):
                targets = frozenset(target for span, target in spans if span[0] <= low <= span[1])
                if targets:
                    moves.append((((low, stop - 1),), targets))
            return moves

        return explore(first, step, lambda state: self.end in self._closure(state, passed(state)))
