"""Each encoder on the same events, with no server."""

import json

import pytest

from gateway.apis.anthropic.encode import MessageEncoder
from gateway.apis.ollama.encode import OllamaEncoder
from gateway.apis.openai_chat.encode import ChatEncoder
from gateway.apis.responses.encode import ResponseEncoder
from gateway.apis.responses.tools import Toolbox
from gateway.chat import events as e
from gateway.chat.errors import GatewayError
from gateway.chat.request import ChatRequest
from gateway.observe.trace import Trace

ENCODERS = {
    "chat": lambda: ChatEncoder(ChatRequest("asked", []), "id", include_usage=True),
    "messages": lambda: MessageEncoder("asked", "id"),
    "responses": lambda: ResponseEncoder({"model": "asked"}, Toolbox([], Trace()), "id"),
    "ollama": lambda: OllamaEncoder("asked", 0, chat=True, top_logprobs=None),
}
BEGIN = e.Begin("other", 4321, reasoning_format="reasoning_content")
CALL = [e.CallStart("weather"), e.CallArguments('{"city": "Oslo"}'), e.CallEnd()]
FINISH = e.Finish("tool_calls", e.Usage(4321, 0, 987))
EVENTS = [e.Reasoning("Hmm"), e.Text("Wait"), e.Verbatim({}), *CALL, FINISH]


@pytest.mark.parametrize("api", ENCODERS)
def test_the_events_alone_make_both_forms(api):
    streaming, folding = ENCODERS[api](), ENCODERS[api]()
    stream = b"".join(map(streaming.encode, [BEGIN, *EVENTS])) + streaming.end()
    folding.encode(BEGIN)
    for text in (stream.decode(), json.dumps(folding.whole(e.fold(EVENTS)))):
        assert "asked" not in text
        assert all(part in text for part in ("other", "Hmm", "Wait", "Oslo", "4321", "987"))


@pytest.mark.parametrize(
    ("api", "start"),
    [
        ("chat", b'data: {"error"'),
        ("messages", b"event: error"),
        ("responses", b"event: error"),
        ("ollama", b'{"error"'),
    ],
)
def test_a_stream_that_a_peer_began_can_be_failed(api, start):
    assert ENCODERS[api]().fail(GatewayError(502, "Lost.", code="node_lost")).startswith(start)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_heartbeat_names_no_model(api):
    assert b"asked" not in ENCODERS[api]().heartbeat()
