import pytest

from gateway.apis.anthropic.decode import decode
from gateway.chat.messages import System, User
from gateway.observe.trace import Trace
from gateway.web.side_requests import as_labelled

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
    assert as_labelled(request, headers, trace).thinking.enabled is thinks
    assert ("side_request" in trace.repairs) == (thinks is False)


@pytest.mark.parametrize(
    ("label", "thought", "is_reminder"),
    [("compaction", "Why.", True), ("compaction", "", False), ("main", "Why.", False)],
)
def test_a_compaction_in_a_task_with_thoughts_starts_no_new_turn(label, thought, is_reminder):
    thinking = {"type": "thinking", "thinking": thought}
    call = {"type": "tool_use", "id": "a", "name": "edit", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    messages = [
        {"role": "user", "content": "Edit it."},
        {"role": "assistant", "content": [thinking, call]},
        {"role": "user", "content": [result, {"type": "text", "text": "Summarize."}]},
    ]
    sent = decode({"messages": messages, **TOOLS}, Trace())
    request = as_labelled(sent, {"x-claude-code-request-class": label}, Trace())
    assert isinstance(request.messages[-1], System if is_reminder else User)
    assert request.messages[-1].content == sent.messages[-1].content
    assert request.tool_choice == ("none" if is_reminder else "auto")
