"""Reads a message's header, whatever it holds, as the one marker that it stands for."""

import re

from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.scanner import Reader, Scanner
from gateway.families.syntax import Family

MAX_HEADER = 300
UP_TO_A_TAG = re.compile(r"[^<{`]*")


def read_header(scan: Scanner, family: Family, expected: Expectations, start: int) -> Reader[str]:
    """The usual marker for the header at `start`, or nothing if there is none.

    For a call, the scanner is left at the tool's name, and otherwise after the header.
    """
    headers = family.headers
    assert headers and family.thought
    scan.go_to(start)
    while not (yield from scan.take(headers.end)):
        if scan.offset - start > MAX_HEADER or not (yield from scan.take("<")):
            return ""
        yield from scan.run(UP_TO_A_TAG, MAX_HEADER)
    header = scan.source(start, scan.offset)
    channel = "".join(re.findall(headers.channel, header)[-1:]).lower()
    if expected.tools and (recipient := re.search(headers.recipient, header)):
        is_addressed_answer = (
            channel == headers.answer_channel and recipient[1] not in expected.tools
        )
        if not is_addressed_answer:
            scan.go_to(start + recipient.start(1))
            return family.calls.open[0]
    is_thought = channel.startswith(headers.thought_channel)
    return family.thought.open if is_thought else family.answer_open[0]
