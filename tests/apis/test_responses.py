"""Stored responses, the Open Responses keys, and tools that arrive during a conversation."""

import asyncio
import json

import openai
import pytest

from gateway.access.caller import Caller
from gateway.apis.responses.stored import StoredResponses
from gateway.store.state import MemoryState
from tests.support.servers import HELLO, GatewayServer, scripted, sse, write_ini

CALL = (
    "<tool_call>\n<function={}>\n<parameter=query>\ntrains\n</parameter>\n</function>\n</tool_call>"
)
REPLIES = {
    "talker": "Hm.\n</think>\n\nIt is mild.",
    "seeker": "Hm.\n</think>\n\nOne moment.\n\n" + CALL.format("tool_search"),
    # A forced call allows no text before it, and a model that is off its script samples at random.
    "forced": "Hm.\n</think>\n\n" + CALL.format("tool_search"),
    "user": "Hm.\n</think>\n\n" + CALL.format("timetable"),
}
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": QUERY}
TIMETABLE = {"type": "function", "name": "timetable", "parameters": QUERY}
NULLABLE = {
    *("completed_at", "incomplete_details", "previous_response_id", "instructions", "error"),
    *("reasoning", "usage", "max_output_tokens", "max_tool_calls", "safety_identifier"),
    "prompt_cache_key",
}
NOT_NULL = {
    *("id", "object", "created_at", "status", "model", "output", "tools", "tool_choice", "text"),
    *("truncation", "parallel_tool_calls", "top_p", "presence_penalty", "frequency_penalty"),
    *("top_logprobs", "temperature", "store", "background", "service_tier", "metadata"),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("responses")
    sections = {name: {"model": scripted(folder, name, reply)} for name, reply in REPLIES.items()}
    with GatewayServer(write_ini(folder, sections), "--api-key", "one,two") as server:
        server.http.headers["x-api-key"] = "one"
        yield server


@pytest.fixture
def responses(gateway):
    return gateway.openai("one").responses


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {"type": None}, {}])
def test_a_reference_stands_for_its_item(responses, kind):
    first = responses.create(model="seeker", input=HELLO, tools=[SEARCH])
    result = {"type": "tool_search_output", "call_id": first.output[-1].call_id, "tools": []}
    references = [kind | {"id": item.id} for item in first.output]
    by_reference, by_value = (
        responses.create(model="talker", input=[*HELLO, *items, result]).usage.input_tokens
        for items in (references, first.output)
    )
    counted = responses.input_tokens.count(model="talker", input=[*HELLO, *references, result])
    assert by_reference == by_value == counted.input_tokens


def test_a_reference_that_cannot_be_used_is_named(gateway, responses):
    kept, unkept = (
        responses.create(model="talker", input="Go.", store=store).output[-1].id
        for store in (True, False)
    )
    for key, ids in [("two", [kept]), ("one", [unkept]), ("one", ["x"]), ("one", [kept, kept])]:
        with pytest.raises(openai.BadRequestError, match=f"Item .*{ids[0]}"):
            items = [{"id": each} for each in ids]
            gateway.openai(key).responses.create(model="talker", input=[*items, *HELLO])


def test_a_conversation_that_was_stored_alone_still_opens():
    async def scenario():
        state, response_id = MemoryState(), f"resp_{'a' * 24}"
        answer = {"id": f"msg_{'a' * 24}0", "role": "assistant", "content": "Yes."}
        await state.put(f"response:me:{response_id}", json.dumps([*HELLO, answer]).encode(), 60)
        stored = StoredResponses(state, Caller("team", "me"))
        assert await stored.conversation(response_id, []) == [*HELLO, answer]
        assert await stored.conversation(None, [{"id": answer["id"]}]) == [answer]
        fetched = await stored.response(response_id)
        assert (fetched["status"], fetched["output"]) == ("completed", [answer])

    asyncio.run(scenario())


def test_a_response_is_fetched_and_deleted_by_its_own_key_only(gateway, responses):
    made = list(responses.create(model="talker", input="Go.", stream=True))[-1].response
    stranger = gateway.openai("two").responses
    for attempt in (stranger.retrieve, stranger.delete):
        with pytest.raises(openai.NotFoundError):
            attempt(made.id)
    assert responses.retrieve(made.id).to_dict() == made.to_dict()
    assert gateway.http.delete(f"/v1/responses/{made.id}").json()["deleted"] is True
    for attempt in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError):
            attempt(made.id)
    for fields in ({"previous_response_id": made.id}, {"input": [{"id": made.output[0].id}]}):
        with pytest.raises(openai.BadRequestError, match="not found"):
            responses.create(**{"model": "talker", "input": "Go."} | fields)


def test_every_response_in_a_stream_has_the_required_keys(gateway):
    body = {"model": "talker", "input": "Go.", "stream": True, "top_logprobs": 0, "top_p": 0.5}
    body |= {"tools": [TIMETABLE], "reasoning": {"effort": "low"}, "text": {"verbosity": "low"}}
    events = sse(gateway.http.post("/v1/responses", json=body).text)
    first, *_, last = snapshots = [event["response"] for event in events if "response" in event]
    for response in snapshots:
        assert response.keys() == NULLABLE | NOT_NULL
        assert all(response[key] is not None for key in NOT_NULL)
    assert first["completed_at"] is None and last["completed_at"] >= last["created_at"]
    assert last["tools"] == [TIMETABLE | {"description": None, "strict": None}]
    assert (last["reasoning"], last["top_p"]) == ({"effort": "low", "summary": None}, 0.5)
    assert last["text"] == {"verbosity": "low", "format": {"type": "text"}}
    assert last["output"][-1]["content"][0]["logprobs"] == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_that_the_client_found_can_be_called(responses, stream):
    def last_item(**request):
        answer = responses.create(tools=[SEARCH], stream=stream, **request)
        answer = list(answer)[-1].response if stream else answer
        return answer.id, answer.output[-1]

    previous, search = last_item(model="forced", input="Go.", tool_choice={"type": "tool_search"})
    assert (search.type, search.execution) == ("tool_search_call", "client")
    assert search.arguments == {"query": "trains"}
    found = [{"type": "namespace", "name": "rail", "tools": [TIMETABLE | {"defer_loading": True}]}]
    items = [
        {"type": "tool_search_output", "call_id": search.call_id, "tools": found},
        {"type": "additional_tools", "role": "developer", "tools": found},
    ]
    _, call = last_item(model="user", input=items, previous_response_id=previous)
    assert (call.type, call.namespace, call.name) == ("function_call", "rail", "timetable")


def test_a_tool_that_is_found_twice_is_offered_once(responses):
    again = {"type": "additional_tools", "role": "developer", "tools": [TIMETABLE]}
    once, twice = (
        responses.input_tokens.count(model="talker", input=items, tools=[TIMETABLE]).input_tokens
        for items in (HELLO, [again, *HELLO])
    )
    assert once == twice


def test_input_items_are_listed_in_pages_for_their_own_key(gateway, responses):
    first = responses.create(model="talker", input="One.")
    second = responses.create(model="talker", input="Two.", previous_response_id=first.id)
    items = list(responses.input_items.list(second.id, limit=1, order="asc"))
    assert [item.content[0].text.strip() for item in items] == [
        "One.",
        "Hm.",
        "It is mild.",
        "Two.",
    ]
    assert list(responses.input_items.list(second.id)) == items[::-1]
    for query in ({"limit": 0}, {"after": "absent"}, {"order": "up"}):
        with pytest.raises(openai.BadRequestError):
            responses.input_items.list(second.id, **query)
    with pytest.raises(openai.NotFoundError):
        gateway.openai("two").responses.input_items.list(second.id)


def test_input_items_need_only_the_conversation_that_format_version_1_stored():
    async def scenario():
        state, caller, request = MemoryState(1 << 20), Caller(), "a" * 24
        reply = {"id": f"msg_{request}0", "type": "message", "role": "assistant", "content": []}
        key = f"response:{caller.id}:resp_{request}"
        await state.put(key, json.dumps([*HELLO, reply]).encode(), 60, caller.id)
        assert await StoredResponses(state, caller).input_items(f"resp_{request}") == HELLO

    asyncio.run(scenario())
