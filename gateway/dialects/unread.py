"""Notices a reply whose text looks like a call, in a syntax that its dialect did not read."""

import re
from collections.abc import Collection

from gateway.chat.events import CallStart, Event, Finish, Repair, Text
from gateway.chat.request import ChatRequest
from gateway.families.table import FAMILIES

UNREAD_CALL = Repair("unread_call")
SEARCHED = 8000
"""Only this many characters at each end are searched, since that runs on the event loop."""

FENCED = re.compile(r"(`{3,}|^[ \t]*~{3,}).*?(?:\1|\Z)", re.DOTALL | re.MULTILINE)
IN_BACKTICKS = re.compile(r"``[^\n]{1,2000}?``|`[^`\n]+`")

_NAME = r"(?:functions[.:])?(?P<name>[\w.-]{1,128}+)"
_KNOWN_OPENERS = (re.escape(opener) for family in FAMILIES for opener in family.calls.open)
_TAG = r"[<\[][\w:|｜]{0,20}(?:tool|function)[_▁-]?(?:call|use|request|code)[\w|｜▁]{0,20}[>\]]"
_OPENER = rf"""(?<!["'“‘])(?:{"|".join((_TAG, *dict.fromkeys(_KNOWN_OPENERS)))})"""
_NAME_KEY = r"""["'](?:name|tool|tool_name|function|action|recipient_name)["']\s*+:\s*+["']"""
_ARGUMENTS_KEY = r"""["'](?:arguments|args|parameters|params|\w{0,10}input)["']\s*+:"""

# A tag that is only spoken of is followed by words, and one that is used by a call's beginning.
_CALL_START = (
    r"\{",
    r"\[\s*+[{\w]",
    rf"(?!{_OPENER})<[^/\s]",
    r"[\w.:-]{1,128}+(?:[({\[<]|\s*+\{|\n<)",
)
OPENED_CALL = re.compile(rf"{_OPENER}\s*+(?:{'|'.join(_CALL_START)})", re.IGNORECASE)
# Each of these is a call only if its `name` is an offered tool.
NAMED_CALLS = tuple(
    re.compile(pattern, re.MULTILINE | re.IGNORECASE)
    for pattern in (
        rf"""{_NAME_KEY}{_NAME}["']\s*+,(?:\s*+"id":[^,]{{1,80}},)?\s*+{_ARGUMENTS_KEY}""",
        rf"""{_ARGUMENTS_KEY}[\s\S]{{0,500}}?{_NAME_KEY}{_NAME}["']\s*+\}}""",
        rf"""(?:^|>)[ \t\[]*+\{{\s*+{_NAME_KEY}{_NAME}["'](?!\s*+,\s*+["']description)""",
        rf"""(?:^|>)[ \t\[]*+\{{\s*+["']{_NAME}["']\s*+:\s*+\{{""",
        rf"""<[\w:|｜]{{1,30}}(?:=|[ ]name=["']){_NAME}[^<>\n]{{0,200}}>\s*+(?:[<{{]|\Z)""",
        rf"^[ \t]*+<{_NAME}>\s*+[<{{]",
        rf"<(?:name|tool_name)>{_NAME}</\w{{1,9}}>\s*+<(?:param|arg|input)",
        rf"(?:^|>)[ \t\[]*+{_NAME}\((?:\w{{1,64}}[ ]?=|[\"'{{)])[^\n]{{0,2000}}(?<=[)\]>])[ ]*+$",
        rf"^(?:>>>|Action:[ ]){_NAME}\s*+(?:\{{|Action Input:)",
        rf"^[ \t]*+{_OPENER}\s*+{_NAME}",
    )
)


def looks_like_call(text: str, tools: Collection[str]) -> bool:
    """A marker that is only spoken of is no call, nor is an example in backticks or a fence."""
    prose = IN_BACKTICKS.sub("…", FENCED.sub("…", text))
    if len(prose) > 2 * SEARCHED:
        prose = f"{prose[:SEARCHED]}…{prose[-SEARCHED:]}"
    if OPENED_CALL.search(prose):
        return True
    return any(found["name"] in tools for call in NAMED_CALLS for found in call.finditer(prose))


def expected_tools(request: ChatRequest) -> frozenset[str]:
    """Empty under a schema, whose answer may rightly have the shape of a call."""
    if request.schema is not None:
        return frozenset()
    return frozenset(tool.name for tool in request.callable_tools)


class UnreadCalls:
    """Owns the text of one reply, which it reads only once, at a clean end with no call."""

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._text: list[str] = []
        self._called = False

    def found_in(self, batch: list[Event]) -> bool:
        for event in batch:
            if isinstance(event, Text):
                self._text.append(event.text)
            elif isinstance(event, CallStart):
                self._called = True
            elif isinstance(event, Finish) and event.reason == "stop" and not self._called:
                return looks_like_call("".join(self._text), self._tools)
        return False
