"""Reads a message's header, whatever it holds, as the one marker that it stands for."""

import re

from gateway.dialects.parse.scanner import Reader, Scanner
from gateway.families.syntax import Family

MAX_HEADER = 300
UP_TO_A_TAG = re.compile(r"[^<{`]*")


def read_header(scan: Scanner, family: Family, start: int) -> Reader[str]:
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
    if recipient := re.search(headers.recipient, header):
        scan.go_to(start + recipient.start(1))
        return family.calls.open[0]
    channels = re.findall(headers.channel, header)
    is_thought = channels and channels[-1].lower().startswith(headers.thought_channel)
    return family.thought.open if is_thought else family.answer_open[0]
