"""One scripted reply means the same through the official SDK of each API."""

import anthropic
import openai
import pytest

from tests.support.cases import TOOLS, load_cases
from tests.support.sdk_turns import TURNS, WEATHER, chat_turn, claude
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, sse, write_ini

CALL = (
    "<tool_call>\n<function={}>\n<parameter={}>\nOslo 北\n</parameter>\n</function>\n</tool_call>"
)
REPLIES = {
    "caller": "Look it up.\n</think>\n\nOne moment.\n\n" + CALL.format("weather", "city"),
    "talker": "Now I know.\n</think>\n\nIt is mild.",
    "patcher": "Hm.\n</think>\n\n" + CALL.format("patch", "input"),
    "json": 'Hm.\n</think>\n\n{"city": "Oslo"}',
}
REPORTS = [case for case in load_cases("reports") if case["route"] != CHAT]
REPORTS += load_cases("clients")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apis")
    sections = {name: {"model": scripted(folder, name, reply)} for name, reply in REPLIES.items()}
    sections["endless"] = {
        "model": scripted(folder, "endless", "and so on ", loop=True),
        "ctx-size": 256,
        "stop-loops": "false",
    }
    sections |= {
        c["id"]: {"model": scripted(folder, c["id"], c["reply"], c["template"])} for c in REPORTS
    }
    with GatewayServer(write_ini(folder, sections), "--api-key", "one,two") as server:
        server.http.headers["x-api-key"] = "one"
        yield server


def tool_loop(gateway, turn, stream):
    history = list(HELLO)
    (*first, before), (*second, after) = (
        turn(gateway, model, history, stream) for model in ("caller", "talker")
    )
    return first, second, after - before


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("turn", TURNS)
def test_a_two_turn_tool_loop_with_reasoning(gateway, turn, stream):
    first, second, growth = tool_loop(gateway, turn, stream)
    assert first == ["Look it up.", "One moment.", [("weather", {"city": "Oslo 北"})]]
    assert second == ["Now I know.", "It is mild.", []]
    # The whole first turn came back, reasoning and all, as it does in chat.
    assert growth == tool_loop(gateway, chat_turn, False)[2] > len(REPLIES["caller"])


@pytest.mark.parametrize("case", REPORTS, ids=lambda case: case["id"])
def test_report(gateway, case):
    response = gateway.http.post(case["route"], json=case["request"] | {"model": case["id"]})
    assert (
        response.status_code == 200
        and [text for text in case["expect"]["body_has"] if text not in response.text] == []
    )


def test_a_previous_response_is_continued_by_its_own_key_only(gateway):
    responses = gateway.openai("one").responses
    first = responses.create(model="talker", input="Hello.")
    whole = responses.create(
        model="talker",
        input=[{"role": "user", "content": "Hello."}, *first.output, *HELLO],
        store=False,
    )
    assert (
        responses.create(
            model="talker", input="Go.", previous_response_id=first.id
        ).usage.input_tokens
        == whole.usage.input_tokens
    )
    for key, previous in [("two", first.id), ("one", whole.id)]:
        with pytest.raises(openai.BadRequestError, match="not found"):
            gateway.openai(key).responses.create(
                model="talker", input="Go.", previous_response_id=previous
            )


def test_custom_namespaced_and_hosted_tools(gateway):
    responses = gateway.openai("one").responses
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]},
    ]
    call = responses.create(model="patcher", input="Go.", tools=tools).output[-1]
    assert (call.type, call.namespace, call.name, call.input) == (
        "custom_tool_call",
        "files",
        "patch",
        "Oslo 北",
    )
    assert "web_search" in gateway.log.read_text()
    with pytest.raises(openai.BadRequestError, match="web_search"):
        responses.create(
            model="patcher", input="Go.", tools=tools, tool_choice={"type": "web_search"}
        )


def test_structured_output_and_limits(gateway):
    wanted, responses = (
        {"type": "json_schema", "schema": WEATHER["parameters"]},
        gateway.openai("one").responses,
    )
    assert (
        responses.create(
            model="json", input="Go.", text={"format": wanted | {"name": "r"}}
        ).output_text
        == '{"city": "Oslo"}'
    )
    assert responses.create(model="talker", input="Go.", max_output_tokens=2).status == "incomplete"
    create = claude(gateway).messages.create
    assert (
        create(model="json", messages=HELLO, max_tokens=99, output_config={"format": wanted})
        .content[1]
        .text
        == '{"city": "Oslo"}'
    )
    assert create(model="talker", messages=HELLO, max_tokens=2).stop_reason == "max_tokens"
    assert (
        create(model="talker", messages=HELLO, max_tokens=99, stop_sequences=["mild"]).stop_sequence
        == "mild"
    )


def test_a_changing_billing_line_does_not_defeat_the_cache(gateway):
    messages = claude(gateway).messages
    for number in range(2):
        texts = (f"x-anthropic-billing-header: cch={number};", "Be brief. " * 50)
        request = {
            "model": "talker",
            "messages": HELLO,
            "system": [{"type": "text", "text": text} for text in texts],
        }
        usage = messages.create(**request, max_tokens=9).usage
    assert (
        usage.input_tokens < 5
        and messages.count_tokens(**request).input_tokens
        == usage.input_tokens + usage.cache_read_input_tokens
    )


def test_each_api_gets_the_overflow_error_that_its_clients_know(gateway):
    messages = [{"role": "user", "content": "x" * 9000}]
    with pytest.raises(
        anthropic.BadRequestError, match=r"prompt is too long: 90\d\d tokens > 8192 maximum"
    ):
        claude(gateway).messages.create(
            model="talker", messages=messages, max_tokens=9, stream=True
        )
    last = sse(
        gateway.http.post(
            "/v1/responses", json={"model": "talker", "input": messages, "stream": True}
        ).text
    )[-1]
    assert (last["type"], last["response"]["error"]["code"]) == (
        "response.failed",
        "context_length_exceeded",
    )
    refused = gateway.http.post("/v1/messages", json={}, headers={"x-api-key": "wrong"}).json()
    assert (refused["type"], refused["error"]["type"]) == ("error", "authentication_error")


def test_messages_tell_a_full_context_from_the_limit(gateway):
    messages, request = claude(gateway).messages, {"model": "endless", "messages": HELLO}
    full = messages.create(**request, max_tokens=999)
    with messages.stream(**request, max_tokens=999) as events:
        streamed = events.get_final_message()
    assert full.stop_reason == streamed.stop_reason == "model_context_window_exceeded"
    nearly_all = full.usage.output_tokens - 5
    assert messages.create(**request, max_tokens=nearly_all).stop_reason == "max_tokens"


@pytest.mark.parametrize(
    ("route", "field", "value"),
    [
        (CHAT, "functions", [WEATHER]),
        (CHAT, "function_call", {"name": "weather"}),
        (CHAT, "add_generation_prompt", False),
        ("/apply-template", "add_generation_prompt", False),
        ("/v1/responses", "top_logprobs", 2),
    ],
)
def test_a_field_that_would_be_ignored_is_refused_by_name(gateway, route, field, value):
    body = {"model": "talker", "messages": HELLO, "input": HELLO, field: value}
    error = gateway.http.post(route, json=body).json()["error"]
    assert (error["code"], error["param"]) == ("unsupported", field) and field in error["message"]


def test_those_fields_pass_where_they_ask_for_nothing_more(gateway):
    prefilled = [*HELLO, {"role": "assistant", "content": "It is"}]
    fields = {"add_generation_prompt": False, "functions": [], "function_call": "auto"}
    assert gateway.chat("talker", prefilled, **fields).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_in_a_chat(gateway, stream):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "Oslo.*"}}
    request = {
        "model": "patcher",
        "tools": [{"type": "custom", "custom": {"name": "patch", "format": grammar}}, TOOLS[0]],
        "tool_choice": {"type": "custom", "custom": {"name": "patch"}},
    }
    create = gateway.openai("one").chat.completions.create
    answer = create(**request, messages=HELLO, stream=stream)
    said = [chunk.choices[0].delta for chunk in answer] if stream else [answer.choices[0].message]
    (call,) = [call.to_dict() for each in said for call in each.tool_calls or ()]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": "Oslo 北"})
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Done."}
    history = [*HELLO, {"role": "assistant", "tool_calls": [call]}, result]
    prompt = gateway.http.post("/apply-template", json=request | {"messages": history}).json()
    assert CALL.format("patch", "input") in prompt["prompt"] and "Oslo.*" in prompt["prompt"]


@pytest.mark.parametrize("kind", ["video_url", "input_video", "video"])
def test_a_video_fails_only_the_turn_that_brings_it(gateway, kind):
    shown = {"role": "user", "content": [{"type": kind, kind: {"url": "data:video/mp4;base64,AA"}}]}
    refused = gateway.http.post(CHAT, json={"model": "talker", "messages": [shown]})
    assert refused.status_code == 400 and "has a video" in refused.text
    later = {
        "model": "talker",
        "messages": [shown, {"role": "assistant", "content": "No."}, *HELLO],
    }
    assert "Here was a video" in gateway.http.post("/apply-template", json=later).json()["prompt"]
