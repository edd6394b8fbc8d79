"""The bounds on what the inspector holds."""

import asyncio

import pytest

from gateway.observe.capture import END_BYTES, Capture, Clip
from gateway.observe.inspector import MAX_TEXT_BYTES, Inspector
from gateway.observe.records import MAX_REQUESTS, Query
from gateway.observe.trace import Received, Trace


@pytest.mark.parametrize("piece", [1000, 10**6])
def test_long_text_keeps_both_ends_and_marks_the_cut(piece):
    clip, text = Clip(), "a" * END_BYTES + "b" * 1234 + "c" * END_BYTES
    for start in range(0, len(text), piece):
        clip.add(text[start : start + piece])
    assert str(clip).split("\n") == ["a" * END_BYTES, "[… 1,234 bytes cut …]", "c" * END_BYTES]


def test_a_worker_that_parses_is_heard_too():
    capture = Capture()
    capture.add_said(
        [b'{"choices":[{"delta":{"content":null,"reasoning_content":"Hm. "}}]}', b'{"choices":[]}']
    )
    capture.add_said(
        [b'{"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":"{}"}}]}}]}']
    )
    assert str(capture.said) == "Hm. f{}"


@pytest.mark.parametrize(
    ("payload", "heard"),
    [
        (b'{"choices":null}', ""),
        (b'{"choices":[null,{"delta":7},{"delta":{"tool_calls":[{"function":null}]}}]}', ""),
        (b"[1]", ""),
        (b'{"choices":[{"delta":{"reasoning":"Hm."}}]}', "Hm."),
        (b'{"choices":[{"delta":{"content":[{"text":"a"}]}}]}', '[{"text":"a"}]'),
        (b"Bad gateway", "Bad gateway"),
        (b'{"content":"\xff"}', '{"content":"\ufffd"}'),
    ],
)
def test_any_servers_chunk_is_heard(payload, heard):
    capture = Capture()
    capture.add_said([payload])
    assert str(capture.said) == heard


def test_the_oldest_text_goes_first_and_then_the_oldest_figures():
    inspector = Inspector(True)
    for number in range(MAX_REQUESTS + 1):
        capture = Capture()
        capture.sent.add(b"x" * 2 * END_BYTES)
        inspector.record(
            Trace(id=str(number), capture=capture, received=Received(is_for_a_model=True)), ""
        )
    requests, _ = asyncio.run(inspector.search(Query(last=MAX_REQUESTS + 1)))
    held = ["text" in asyncio.run(inspector.find(request["id"])) for request in requests]
    assert asyncio.run(inspector.find("0")) is None and len(held) == MAX_REQUESTS
    assert held == sorted(held, reverse=True) and sum(held) == MAX_TEXT_BYTES // (2 * END_BYTES)
