"""A field is obeyed, refused or warned of, and a model is never left to invent a tool's results."""

import json

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from gateway.apis.anthropic import decode as anthropic
from gateway.apis.responses import decode as responses
from gateway.apis.responses.tools import Toolbox
from gateway.chat.errors import GatewayError
from gateway.chat.unsupported import BOOKKEEPING
from gateway.observe.trace import Trace
from gateway.web.fields import convert
from tests.support.cases import TOOLS
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, write_ini

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SEARCH, CLAUDES_SEARCH = (
    {"type": "web_search"},
    {"type": "web_search_20250305", "name": "web_search"},
)
FUNCTION, CLAUDES_FUNCTION = {"type": "function", "name": "f"}, {"name": "f", "input_schema": {}}
CLEARING = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    model = scripted(folder, "m", "Made up.", "Qwen-Qwen2.5-7B-Instruct")
    with GatewayServer(write_ini(folder, {"m": {"model": model}})) as server:
        yield server


def post(gateway, route, fields):
    key = {RESPONSES: "input", "/v1/completions": "prompt"}.get(route, "messages")
    body = {"model": "m", key: HELLO if key == "messages" else "Go.", "stream": False}
    return gateway.http.post(route, json=body | fields)


@pytest.mark.parametrize(
    ("route", "fields", "name"),
    [
        (MESSAGES, {"tools": [CLAUDES_SEARCH], "stream": True}, "web_search"),
        (MESSAGES, {"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        (
            MESSAGES,
            {
                "tools": [CLAUDES_SEARCH, CLAUDES_FUNCTION],
                "tool_choice": {"type": "tool", "name": "web_search"},
            },
            "web_search",
        ),
        (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "a"}}, "thread"),
        (MESSAGES, {"compaction": {"type": "summarize"}}, "compaction"),
        (RESPONSES, {"tools": [SEARCH, {"type": "file_search"}]}, "web_search"),
        (
            RESPONSES,
            {
                "tools": [SEARCH, FUNCTION],
                "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [SEARCH]},
            },
            "web_search",
        ),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"tools": [SEARCH]}, "web_search"),
        (CHAT, {"tools": TOOLS, "tool_choice": SEARCH}, "web_search"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        ("/api/chat", {"tools": [SEARCH]}, "web_search"),
        *(
            (route, {"moderation": {"model": "omni"}}, "moderation")
            for route in (CHAT, RESPONSES, MESSAGES, "/api/chat", "/v1/completions")
        ),
    ],
)
def test_what_would_be_invented_is_refused_by_name(gateway, route, fields, name):
    refused = post(gateway, route, fields)
    assert refused.status_code == 400 and name in refused.text


@pytest.mark.parametrize(
    ("route", "fields", "name"),
    [
        (MESSAGES, {"context_management": CLEARING}, "context_management"),
        (MESSAGES, {"tools": [CLAUDES_SEARCH, CLAUDES_FUNCTION]}, "web_search"),
        (MESSAGES, {"tools": [CLAUDES_SEARCH], "tool_choice": {"type": "none"}}, "web_search"),
        (MESSAGES, {"output_config": {"task_budget": {"total": 9}}}, "task_budget"),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}, "context_management"),
        (RESPONSES, {"text": {"verbosity": "low"}}, "text.verbosity"),
        (RESPONSES, {"truncation": "auto"}, "truncation"),
        (CHAT, {"web_search_options": {}, "tools": TOOLS[:1]}, "web_search_options"),
        (CHAT, {"verbosity": "low"}, "verbosity"),
        ("/v1/completions", {"min_tokens": 5}, "min_tokens"),
        ("/api/chat", {"width": 512}, "width"),
    ],
)
def test_what_a_request_can_do_without_is_warned_of(gateway, route, fields, name):
    before = len(gateway.log.read_text())
    assert post(gateway, route, fields).status_code == 200
    lines = gateway.log.read_text()[before:].splitlines()
    assert any("left out" in line and name in line for line in lines)


def test_a_default_value_or_a_label_is_no_cause_for_a_warning(gateway):
    before, labels = len(gateway.log.read_text()), {"metadata": {"a": "b"}, "user": "u"}
    post(gateway, CHAT, labels | {"store": False, "modalities": ["text"]}).raise_for_status()
    post(gateway, RESPONSES, labels | {"truncation": "disabled"}).raise_for_status()
    post(gateway, MESSAGES, labels | {"mcp_servers": []}).raise_for_status()
    assert "left out" not in gateway.log.read_text()[before:]


def test_other_spellings_are_obeyed(gateway):
    answer = post(gateway, "/v1/completions", {"max_completion_tokens": 1}).json()
    assert answer["usage"]["completion_tokens"] == 1
    assert post(gateway, CHAT, {"top_logprobs": 2}).json()["choices"][0]["logprobs"]["content"]
    body = {"model": "m", "prompt": "Go.", "repetition_penalty": 1.5}
    settings = gateway.http.post("/completion", json=body).json()["generation_settings"]
    assert settings["repeat_penalty"] == 1.5


def decode_response(raw, trace):
    body = convert(raw, responses.Body)
    return responses.decode(raw, body, body.items, Toolbox(body.tools or [], trace), trace)


@pytest.mark.parametrize(
    ("params", "codec", "decode", "body"),
    [
        (MessageCreateParamsBase, anthropic, anthropic.decode, {"messages": HELLO}),
        (ResponseCreateParamsBase, responses, decode_response, {"input": HELLO}),
    ],
)
def test_no_field_of_an_sdk_is_ignored_in_silence(params, codec, decode, body):
    unread = params.__annotations__.keys() - codec.READ_FIELDS - set(BOOKKEEPING)
    assert "context_management" in unread
    for name in unread:
        trace = Trace()
        try:
            decode(body | {name: {"a": 1}}, trace)
        except GatewayError as refusal:
            assert refusal.code == "unsupported"
        else:
            assert trace.repairs == ["left_out"], name


def test_the_model_sees_every_text_that_is_meant_for_it():
    text = {"type": "text", "media_type": "text/plain", "data": "the-data"}
    blocks = [
        {"type": "compaction", "content": "the-summary"},
        {"type": "document", "source": text, "context": "the-context"},
        {"type": "search_result", "source": "the-address", "title": "t", "content": []},
    ]
    tool = CLAUDES_FUNCTION | {"input_examples": [{"a": "the-example"}]}
    body = {"messages": [{"role": "user", "content": blocks}], "tools": [tool]}
    seen = repr(anthropic.decode(body, Trace()))
    words = ("data", "summary", "context", "address", "example")
    assert [word for word in words if f"the-{word}" not in seen] == []

    group = {"type": "namespace", "name": "crm", "description": "the-group", "tools": [FUNCTION]}
    wanted = {"type": "json_schema", "schema": {"type": "object"}, "description": "the-format"}
    update = {
        "type": "configuration_update",
        "text": {"format": wanted},
        "reasoning": {"effort": "high"},
    }
    request = decode_response({"input": [update, *HELLO], "tools": [group]}, Trace())
    assert "the-group" in request.tools[0].description
    assert "the-format" in json.dumps(request.schema) and request.thinking.effort == "high"
