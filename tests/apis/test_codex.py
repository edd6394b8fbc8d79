"""What Codex needs of Responses: summaries, agents' messages, compaction and zstd."""

import json

import anthropic
import openai
import pytest

from gateway.web.body import zstd
from tests.support.openai_server import OpenAIServer, delta
from tests.support.servers import HELLO, GatewayServer, scripted, sse, wait_until, write_ini

TRIGGER = {"type": "compaction_trigger"}
TOOLS = [{"type": "function", "name": "read", "parameters": {"type": "object"}}]
TASK = [
    {"role": "user", "content": "Unload the van."},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look first. " * 50}]},
    {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "Two crates."},
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codex")
    talker = scripted(folder, "talker", "Hm.\n</think>\n\nIt is mild.")
    with OpenAIServer([{"id": "m"}]) as model:
        sections = {"m": {"url": model.url}, "talker": {"model": talker, "ctx-size": 8192}}
        preset = write_ini(folder, sections)
        with GatewayServer(preset, "--max-body-mib", "1") as gateway:
            yield gateway, model


@pytest.fixture
def gateway(servers):
    return servers[0]


@pytest.fixture
def model(servers):
    servers[1].answer = lambda _: [delta(content="Ünloaded."), delta("stop")]
    return servers[1]


@pytest.fixture
def responses(gateway):
    return gateway.openai().responses


def test_a_thought_is_also_the_summary_and_comes_back_as_the_thought(responses, model):
    with responses.stream(model="talker", input="Go.", reasoning={"summary": "auto"}) as stream:
        deltas = [e.delta for e in stream if e.type == "response.reasoning_summary_text.delta"]
        thought = stream.get_final_response().output[0].to_dict()
    assert "".join(deltas) == thought["summary"][0]["text"] == thought["content"][0]["text"] != ""
    for item in (thought, thought | {"content": None}, thought | {"summary": []}):
        responses.create(model="m", input=[TASK[0], item, *TASK[2:]])
    assert model.bodies[-1] == model.bodies[-2] == model.bodies[-3]
    assert responses.create(model="talker", input="Go.").output[0].summary == []


def test_an_agents_message_is_a_users_message(responses, model):
    content = [{"type": "encrypted_content", "encrypted_content": "Count the pears."}]
    responses.create(model="m", input=[{"type": "agent_message", "content": content}])
    assert model.bodies[-1]["messages"] == [{"role": "user", "content": "Count the pears."}]


def test_a_compaction_keeps_the_prompt_cache(responses):
    before = responses.create(model="talker", input=TASK, tools=TOOLS).usage.input_tokens
    made = responses.create(model="talker", input=[*TASK, TRIGGER], tools=TOOLS)
    assert [item.type for item in made.output] == ["compaction"]
    closing = len("\n</tool_response><|im_end|>\n<|im_start|>assistant\n<think>\n")
    assert made.usage.input_tokens_details.cached_tokens >= before - closing


@pytest.mark.parametrize("way", ["route", "stream", "stored"])
def test_the_summary_stands_for_the_history(responses, model, way):
    if way == "route":
        later = {
            "input": responses.compact(model="m", input=TASK).to_dict(warnings=False)["output"]
        }
    else:
        *_, end = responses.create(model="m", input=[*TASK, TRIGGER], stream=True)
        later = {"input": [TASK[0], *end.response.output]}
        if way == "stored":
            later = {"previous_response_id": end.response.id}
    responses.create(model="m", **later)
    sent = json.dumps(model.bodies[-1]["messages"], ensure_ascii=False)
    assert "Unload the van." in sent and "Ünloaded." in sent and "Two crates." not in sent


@pytest.mark.parametrize(("text", "reason"), [(" ", "stop"), ("Half", "length")])
def test_an_empty_or_cut_summary_replaces_nothing(gateway, responses, model, text, reason):
    model.answer = lambda _: [delta(content=text), delta(reason)]
    with pytest.raises(openai.APIStatusError, match="not compacted"):
        responses.compact(model="m", input=TASK)
    body = {"model": "m", "input": [*TASK, TRIGGER], "stream": True}
    answer = gateway.http.post("/v1/responses", json=body).text
    assert "not compacted" in answer and "encrypted_content" not in answer


def test_a_thought_that_leaves_no_room_for_the_summary_gets_a_second_try(responses, model):
    answers = [[delta(reasoning_content="Hm"), delta("length")], model.answer(None)]
    model.answer = lambda _: answers.pop(0)
    assert responses.compact(model="m", input=TASK).output[-1].type == "compaction"


def test_a_conversation_that_has_overflowed_is_still_compacted(gateway, responses):
    overflowed = [*TASK[:-1], TASK[-1] | {"output": "Two crates. " * 2000}]
    with pytest.raises(openai.BadRequestError, match="context"):
        responses.create(model="talker", input=overflowed)
    assert responses.compact(model="talker", input=overflowed).output[-1].type == "compaction"
    assert wait_until(lambda: gateway.metric("repairs_total", kind="summary_shortened")) == 1


def test_another_providers_compaction_is_refused(responses):
    with pytest.raises(openai.BadRequestError, match="another provider"):
        responses.create(model="m", input=[{"type": "compaction", "encrypted_content": "gAAA"}])


def test_zstd_bodies_are_read_within_the_limit(gateway, model):
    def post(content):
        headers = {"content-encoding": "zstd"}
        return gateway.http.post("/v1/responses", content=content, headers=headers)

    def without_size(data):
        compressor = zstd.ZstdCompressor()
        return compressor.compress(data) + compressor.flush()

    body = json.dumps({"model": "m", "input": "Go.", "stream": True}).encode()
    frames = without_size(body[:9]) + without_size(body[9:])
    assert sse(post(frames).text)[-1]["type"] == "response.completed"
    assert post(without_size(body.ljust(1 << 20))).status_code == 200
    assert post(without_size(body.ljust((1 << 20) + 1))).status_code == 413
    for damaged in (body, frames[:-3]):
        assert "not zstd" in post(damaged).json()["error"]["message"]


def test_a_websocket_gets_426(gateway):
    headers = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    assert gateway.http.get("/v1/responses", headers=headers).status_code == 426


def test_between_tools_turns_thinking_off_and_answers_have_a_request_id(gateway):
    messages = anthropic.Anthropic(base_url=gateway.url, api_key="none").messages
    off, between, on = (
        messages.count_tokens(model="talker", messages=HELLO, thinking={"type": kind})
        for kind in ("disabled", "between_tools", "adaptive")
    )
    assert off.input_tokens == between.input_tokens != on.input_tokens
    with pytest.raises(anthropic.NotFoundError) as caught:
        messages.create(model="absent", max_tokens=9, messages=HELLO)
    assert off._request_id and caught.value.request_id not in (None, off._request_id)
