import pytest

from gateway.apis.anthropic.decode import decode
from gateway.observe.trace import Trace
from gateway.web.side_requests import without_side_thinking

AUXILIARY = {"x-claude-code-request-class": "auxiliary"}
TITLE = {"x-codex-turn-metadata": '{"turn_id":"1","thread_source":"thread_title"}'}
TOOLS = {"tools": [{"name": "edit", "input_schema": {"type": "object"}}]}


@pytest.mark.parametrize(
    ("headers", "fields", "thinks"),
    [
        (AUXILIARY, {}, False),
        (TITLE, TOOLS, False),
        (AUXILIARY, TOOLS, None),
        (AUXILIARY, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
        ({"x-claude-code-request-class": "main"}, {}, None),
        ({"x-codex-turn-metadata": '{"thread_source":"user"}'}, {}, None),
        ({}, {}, None),
    ],
)
def test_only_a_labelled_request_that_leaves_the_switch_open_loses_thinking(
    headers, fields, thinks
):
    trace = Trace()
    request = decode({"messages": [{"role": "user", "content": "A title."}], **fields}, trace)
    assert without_side_thinking(request, headers, trace).thinking.enabled is thinks
    assert ("side_request" in trace.repairs) == (thinks is False)
