"""What servers other than llama.cpp are sent, and how their habits and refusals are read."""

import json
import random
from types import SimpleNamespace

import pytest

from gateway.dialects.forwarded.inline_thought import InlineThought
from tests.support.cases import TOOLS
from tests.support.openai_server import SAYS_HELLO, OpenAIServer, delta
from tests.support.servers import HELLO, GatewayServer, write_ini

SAMPLING = {"top_k": 5, "repeat_penalty": 1.1, "mirostat": 0, "cache_prompt": True, "top_p": 0.5}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    hosted = OpenAIServer([{"id": "big"}, {"id": "small"}], root="/api/v4")
    vllm = OpenAIServer([{"id": "org/m", "owned_by": "vllm", "max_model_len": 4096}])
    scoped = OpenAIServer(None)
    at_hosted = {"url": hosted.url, "remote-model": "big"}
    sections = {
        "hosted": at_hosted,
        "small": {"url": hosted.url},
        "big": {"url": hosted.url, "api-key": "other"},
        "unnamed": {"url": hosted.url, "api-key": "other"},
        "vllm": {"url": vllm.url},
        "demanding": at_hosted | {"api-key": "its own"},
        "scoped": {"url": scoped.url, "remote-model": "big"},
        "backed": at_hosted | {"fallback": "vllm"},
        "forced": at_hosted | {"temp": 0.6, "reasoning": "off", "force": "temp, top_p, reasoning"},
    }
    preset = write_ini(tmp_path_factory.mktemp("o"), sections)
    with hosted, vllm, scoped, GatewayServer(preset) as gateway:
        yield SimpleNamespace(gateway=gateway, hosted=hosted, vllm=vllm)


@pytest.fixture
def stack(running):
    running.hosted.answer = running.vllm.answer = lambda body: SAYS_HELLO
    return running


def test_each_server_gets_its_own_switch_and_no_field_of_llama_cpp(stack):
    for name in ("hosted", "vllm"):
        answer = stack.gateway.chat(name, reasoning_effort="none", **SAMPLING).json()
        assert answer["choices"][0]["message"]["content"] == "Hello."
    common = {"messages": HELLO, "temperature": 0, "top_p": 0.5, "stream": True}
    common["stream_options"] = {"include_usage": True}
    assert stack.hosted.bodies[-1] == common | {"model": "big", "reasoning_effort": "none"}
    assert stack.vllm.bodies[-1] == common | {
        "model": "org/m",
        "top_k": 5,
        "repetition_penalty": 1.1,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    assert stack.gateway.models()["vllm"]["context_length"] == 4096


def test_the_model_is_the_one_of_the_presets_name_or_must_be_named(stack):
    stack.gateway.chat("small").raise_for_status()
    assert stack.hosted.bodies[-1]["model"] == "small"
    assert "`remote-model` to one of its models, which are: big, small" in (
        stack.gateway.chat("unnamed").text
    )


def test_forced_settings_beat_the_clients(stack):
    stack.gateway.chat("forced", top_p=0.5, seed=3, reasoning_effort="high").raise_for_status()
    sent = stack.hosted.bodies[-1]
    assert (sent["temperature"], sent["seed"], sent["reasoning_effort"]) == (0.6, 3, "none")
    assert "top_p" not in sent


def test_a_limit_is_passed_on_or_leads_to_the_fallback(stack):
    stack.hosted.answer = lambda body: (429, {"error": {"message": "Slow down."}})
    refused = stack.gateway.chat("hosted")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "7")
    assert stack.gateway.chat("backed").json()["model"] == "vllm"


@pytest.mark.parametrize(
    "error",
    [
        {"message": "maximum context length is 4096 tokens. However, you requested 5000 tokens"},
        {"error": "The input (5000 tokens) is longer than the context length (4096 tokens)."},
        {"error": "input token count (5000) exceeds the maximum number of tokens allowed (4096)"},
        {"error": "maximum prompt length is 4096 but the request contains 5000 tokens."},
        [{"error": {"message": "prompt is too long: 5000 tokens > 4096 maximum"}}],
    ],
)
def test_a_context_error_gets_each_apis_shape(stack, error):
    stack.hosted.answer = lambda body: (400, error)
    assert stack.gateway.chat("hosted").json()["error"]["code"] == "context_length_exceeded"
    body = {"model": "hosted", "messages": HELLO, "max_tokens": 9}
    refusal = stack.gateway.http.post("/v1/messages", json=body).json()["error"]["message"]
    assert refusal == "prompt is too long: 5000 tokens > 4096 maximum"


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("reasoning_effort", "low", '"big" does not support thinking'),
        ("max_tokens", 32000, "'max_tokens' is too large: 32000"),
    ],
)
def test_what_a_server_refuses_by_name_is_left_out(stack, field, value, complaint):
    stack.hosted.answer = lambda body: (400, {"error": complaint}) if field in body else SAYS_HELLO
    assert stack.gateway.chat("hosted", **{field: value}).status_code == 200


def test_a_servers_own_limit_is_no_full_context(stack):
    stack.hosted.answer = lambda body: [delta(content="Hel"), delta("length")]
    body = {"model": "hosted", "messages": HELLO, "max_tokens": 32000}
    assert stack.gateway.http.post("/v1/messages", json=body).json()["stop_reason"] == "max_tokens"


def test_thoughts_and_calls_come_in_one_shape(stack):
    def call(id, city):
        function = {"name": "weather", "arguments": json.dumps({"city": city})}
        return delta(tool_calls=[{"index": 0, "id": id, "function": function}])

    calls = [call("a", "Oslo"), call("b", "Rome"), delta("stop"), {"choices": None}]
    usage = {"usage": {"prompt_tokens": 8, "completion_tokens": 5}}
    for thought in (delta(reasoning="Hm."), delta(content="<think>\nHm.\n</think>\n\n")):
        stack.hosted.answer = lambda body, thought=thought: [thought, *calls, usage]
        answer = stack.gateway.chat("hosted", tools=TOOLS[:1]).json()
        (choice,) = answer["choices"]
        arguments = [each["function"]["arguments"] for each in choice["message"]["tool_calls"]]
        assert [json.loads(each)["city"] for each in arguments] == ["Oslo", "Rome"]
        assert choice["message"]["reasoning_content"] == "Hm."
        assert (choice["finish_reason"], answer["usage"]["total_tokens"]) == ("tool_calls", 13)


@pytest.mark.parametrize(
    "message",
    [
        "Requested token count (35000 tokens) exceeds the maximum allowed length (32768 tokens)",
        "Please reduce the length of the messages or completion.",
        "Your request exceeded model token limit: 262144 (requested: 265424)",
    ],
)
def test_other_words_for_a_full_context(stack, message):
    stack.hosted.answer = lambda body: (400, {"error": {"message": message}})
    assert stack.gateway.chat("hosted").json()["error"]["code"] == "context_length_exceeded"


HALF_A_CALL = delta(tool_calls=[{"id": "a", "function": {"name": "weather", "arguments": '{"ci'}}])


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
def test_an_answer_that_its_server_gave_up_is_an_error(stack, reason):
    stack.hosted.answer = lambda body: [delta(content="Hel"), HALF_A_CALL, delta(reason)]
    assert stack.gateway.chat("hosted", tools=TOOLS[:1]).json()["error"]["code"] == "worker_lost"


def test_a_filtered_answer_says_so_in_each_api(stack):
    stack.hosted.answer = lambda body: [delta(content="Hel"), HALF_A_CALL, delta("content_filter")]
    (choice,) = stack.gateway.chat("hosted", tools=TOOLS[:1]).json()["choices"]
    assert choice["finish_reason"] == "content_filter" and "tool_calls" not in choice["message"]
    post = stack.gateway.http.post
    message = post("/v1/messages", json={"model": "hosted", "messages": HELLO, "max_tokens": 9})
    assert message.json()["stop_reason"] == "refusal"
    response = post("/v1/responses", json={"model": "hosted", "input": "Hi"}).json()
    assert response["incomplete_details"] == {"reason": "content_filter"}


def test_null_counts_and_a_status_as_text(stack):
    usage = {"usage": {"prompt_tokens": None, "completion_tokens": None}}
    stack.hosted.answer = lambda body: [*SAYS_HELLO, usage]
    assert stack.gateway.chat("hosted").json()["usage"]["completion_tokens"] == 1
    stack.hosted.answer = lambda body: [{"error": {"code": "429", "message": "Slow down."}}]
    assert stack.gateway.chat("hosted").status_code == 429


def test_a_key_that_may_only_chat_is_enough_for_a_named_model(stack):
    assert stack.gateway.chat("scoped").status_code == 200


def test_a_servers_demands_are_learnt_from_its_refusals(stack):
    def answer(body):
        (call,), result = body["messages"][1]["tool_calls"], body["messages"][2]
        if len(call["id"]) != 9 or result["tool_call_id"] != call["id"]:
            return 400, {"message": "Tool call id was x but must be a-z, with a length of 9."}
        if "extra_content" not in call:
            return 400, [{"error": {"message": "Function call is missing a thought_signature"}}]
        if "max_tokens" in body:
            return 400, {"error": "Use 'max_completion_tokens' instead."}
        return SAYS_HELLO

    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain."},
    ]
    stack.hosted.answer = answer
    for tries in (4, 1):
        stack.hosted.bodies.clear()
        stack.gateway.chat("demanding", messages=history, max_tokens=9).raise_for_status()
        assert len(stack.hosted.bodies) == tries
    assert stack.hosted.bodies[0]["max_completion_tokens"] == 9


def test_a_reply_is_held_to_its_schema(stack):
    schema = {"type": "object", "properties": {"a": {"pattern": "^x"}}, "required": ["a"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    assert stack.gateway.chat("hosted", response_format=wanted).status_code == 422
    assert stack.hosted.bodies[-1]["response_format"]["json_schema"]["schema"] == schema


def test_a_constraint_reaches_a_server_in_its_own_words_and_is_validated(stack):
    assert stack.gateway.chat("vllm", guided_choice=["Hello.", "Bye."]).status_code == 200
    sent = stack.vllm.bodies[-1]
    assert sent["structured_outputs"] == {"choice": sent["guided_choice"]}
    assert sent["guided_choice"] == ["Hello.", "Bye."] and "response_format" not in sent
    assert stack.gateway.chat("vllm", guided_regex="[0-9]+").status_code == 422
    stack.gateway.chat("vllm", guided_grammar='root ::= "a"').raise_for_status()
    assert stack.vllm.bodies[-1]["structured_outputs"] == {"grammar": 'root ::= "a"'}

    stack.vllm.answer = lambda body: [{"choices": [{"text": "7", "finish_reason": "stop"}]}]
    body = {"prompt": "1", "guided_regex": "[0-9]+"}
    post = stack.gateway.http.post
    assert post("/v1/completions", json=body | {"model": "vllm"}).status_code == 200
    assert stack.vllm.bodies[-1]["structured_outputs"] == {"regex": "[0-9]+"}
    assert post("/v1/completions", json=body | {"model": "hosted"}).status_code == 400


def test_a_hosted_feature_goes_only_to_a_server_that_may_have_it(stack):
    stack.gateway.chat("hosted", web_search_options={}).raise_for_status()
    assert stack.hosted.bodies[-1]["web_search_options"] == {}
    assert stack.gateway.chat("vllm", web_search_options={}).status_code == 400


def test_a_plain_completion_that_was_given_up_or_filtered_says_so(stack):
    def ending_in(reason):
        stack.vllm.answer = lambda body: [{"choices": [{"text": "a", "finish_reason": reason}]}]
        return stack.gateway.http.post("/v1/completions", json={"model": "vllm", "prompt": "1"})

    assert ending_in("content_filter").json()["choices"][0]["finish_reason"] == "content_filter"
    assert ending_in("abort").json()["error"]["code"] == "worker_lost"


def test_what_only_llama_cpp_can_do_is_refused_by_name(stack):
    assert "`grammar`" in stack.gateway.chat("hosted", grammar='root ::= "a"').text
    assert "`lora`" in stack.gateway.chat("vllm", lora=[{"id": 0, "scale": 1}]).text
    refused = stack.gateway.http.post("/tokenize", json={"model": "hosted", "content": "a"})
    assert refused.status_code == 400 and "no llama-server" in refused.text


def test_audio_is_routed_by_model_and_carries_the_servers_name_for_it(stack):
    http, sound = stack.gateway.http, bytes(range(256)) + b'name="model"\r\n\r\nx\r\n'
    spoken = http.post("/v1/audio/speech", json={"model": "vllm", "input": "Hi"})
    assert spoken.json() == {"model": "org/m", "input": "Hi"}
    assert spoken.headers["content-type"] == "audio/wav"
    heard = http.post("/v1/audio/transcriptions", data={"model": "hosted"}, files={"file": sound})
    assert b'name="model"\r\n\r\nbig\r\n' in heard.content and sound in heard.content
    twice = {"model": ["hosted", "vllm"]}
    refused = http.post("/v1/audio/transcriptions", data=twice, files={"file": sound})
    assert refused.status_code == 400 and "more than one `model`" in refused.text


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("\n<think>\na <b \n c\n</think>\n\nd </think>", ("a <b \n c", "d </think>")),
        (" <thin> <think>a</think>", ("", " <thin> <think>a</think>")),
        ("<think>cut </thi", ("cut </thi", "")),
        ("<thi", ("", "<thi")),
    ],
)
def test_an_inline_thought_is_read_alike_however_it_is_cut(reply, expected):
    dice = random.Random(reply)
    for _ in range(200):
        cuts = sorted(dice.choices(range(len(reply)), k=dice.randrange(12)))
        reader = InlineThought()
        pieces = [reply[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        read = [*(reader.split(piece, False) for piece in pieces), reader.split("", True)]
        assert tuple(map("".join, zip(*read, strict=True))) == expected


def test_a_strangers_page_runs_no_script_in_our_origin(stack):
    page = stack.gateway.http.get("/upstream/hosted/")
    assert (page.text, page.headers["content-security-policy"]) == ("Not here", "sandbox")
