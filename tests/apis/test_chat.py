"""The chat route, through the worker's own parse and through ours."""

import json

import openai
import pytest

from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, sse, write_ini

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "description": "Weather.", "parameters": CITY},
}
CALL = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "</function>\n</tool_call>"
)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, smol_gguf):
    folder = tmp_path_factory.mktemp("chat")
    talker = scripted(folder, "talker", "Let me see.\n</think>\n\nIt is mild today.")
    sections = {
        "think": {"model": talker, "reasoning": "on", "alias": "deep"},
        "quick": {
            "model": talker,
            "chat-template-kwargs": '{"enable_thinking": false}',
            "n-predict": 2,
        },
        "caller": {"model": scripted(folder, "caller", f"Let me see.\n</think>\n\n{CALL}")},
        "smol": {"model": smol_gguf},
        "gone": {"model": folder / "gone.gguf"},
    }
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


def test_reasoning_arrives_apart_from_the_answer(gateway):
    answer = gateway.chat("DEEP").json()
    message = answer["choices"][0]["message"]
    assert (message["reasoning_content"].strip(), message["content"]) == (
        "Let me see.",
        "It is mild today.",
    )
    assert answer["usage"]["completion_tokens"] == answer["timings"]["predicted_n"] > 5
    assert (
        gateway.metric("tokens_total", model="think", kind="output")
        >= answer["usage"]["completion_tokens"]
    )
    assert gateway.metric("time_to_first_token_seconds_count", model="think") >= 1


def test_the_sdk_streams_a_real_answer(gateway):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    options = {"temperature": 0, "max_tokens": 12, "stream_options": {"include_usage": True}}
    with gateway.openai().chat.completions.stream(
        model="smol", messages=messages, **options
    ) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        assert stream.current_completion_snapshot.usage.prompt_tokens > 10
    assert "Paris" in "".join(deltas) and len(deltas) > 3


def test_calls_are_the_same_streamed_or_not(gateway):
    completions = gateway.openai().chat.completions
    request = {"model": "caller", "messages": HELLO, "tools": [WEATHER], "temperature": 0}
    with completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for answer in (completions.create(**request), streamed):
        (call,) = answer.choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "weather",
            {"city": "Oslo"},
        )
        assert answer.choices[0].finish_reason == "tool_calls" and call.id


def test_the_request_beats_the_profile(gateway):
    assert gateway.chat("quick").json()["usage"]["completion_tokens"] == 2
    assert gateway.chat("quick", max_tokens=4).json()["usage"]["completion_tokens"] == 4


def test_choices_and_logprobs(gateway):
    answer = gateway.chat(
        "smol", n=2, logprobs=True, top_logprobs=3, max_tokens=5, temperature=2, seed=1
    ).json()
    first, second = answer["choices"]
    assert first["message"]["content"] != second["message"]["content"]
    assert (
        "".join(token["token"] for token in first["logprobs"]["content"]).strip()
        == first["message"]["content"].strip()
    )
    assert {len(token["top_logprobs"]) for token in second["logprobs"]["content"]} == {3}
    chunks = sse(gateway.chat("smol", n=2, max_tokens=2, stream=True).text)
    assert [c["index"] for chunk in chunks for c in chunk["choices"] if c["finish_reason"]] == [
        0,
        1,
    ]


def test_response_format_and_unknown_fields_reach_the_worker(gateway):
    schema = {
        "type": "object",
        "properties": {"ok": {"type": "boolean"}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
    content = gateway.chat("smol", response_format=wanted).json()["choices"][0]["message"][
        "content"
    ]
    assert list(json.loads(content)) == ["ok"]
    assert (
        gateway.chat("smol", grammar='root ::= "zebra"').json()["choices"][0]["message"]["content"]
        == "zebra"
    )


def test_an_unknown_model_lists_near_names(gateway):
    with pytest.raises(openai.NotFoundError, match="Did you mean think"):
        gateway.openai().chat.completions.create(model="thnik", messages=HELLO, stream=True)
    assert "thnik" not in gateway.http.get("/metrics").text


def test_a_missing_file_disables_only_its_model(gateway):
    response = gateway.chat("gone")
    assert response.status_code == 503 and "gone.gguf" in response.json()["error"]["message"]
    models = gateway.models()
    assert (
        models["gone"]["status"]["value"] == "disabled"
        and models["think"]["context_length"] == 8192
    )


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "JSON"),
        (b"[]", "object"),
        (b'{"model": "think"}', "messages"),
        (
            b'{"model": "think", "messages": [{"role": "user", "content": 5}]}',
            "messages[0].content",
        ),
        (b'{"model": "think", "messages": [{"role": "user"}], "n": 0}', "$.n"),
        (
            b'{"model": "think", "messages": [{"role": "user"}], '
            b'"tool_choice": {"function": {"name": "x"}}}',
            "'x'",
        ),
    ],
)
def test_bad_requests_name_their_fault(gateway, body, named):
    response = gateway.http.post(CHAT, content=body)
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (
        400,
        "invalid_request_error",
    ) and named in error["message"]


def test_an_unknown_route_has_the_same_error_shape(gateway):
    assert "/v1/nothing" in gateway.http.get("/v1/nothing").json()["error"]["message"]
