"""Each cause of a cache miss, made to happen on a real worker."""

import copy
import json
from types import SimpleNamespace

import pytest

from tests.backends.workers.prompts.test_keeping import (
    Chat,
    filler,
    preset_for,
    serving,
    states,
    unload,
)
from tests.support import lab
from tests.support.cases import TOOLS
from tests.support.scripted_gguf import write_scripted_gguf
from tests.support.servers import CHAT, GatewayServer, wait_until, write_ini

NO_READING_AHEAD = {"read-ahead": "false"}
"""Whether it ends before the next turn comes is a race, and would change what is lost."""


def record(client, chat):
    path = f"/admin/requests/{chat.answer.headers['x-request-id']}"
    return wait_until(lambda: (found := client.get(path)).is_success and found.json())


def miss(client, chat, size=100, **fields):
    chat.processed(client, size, **fields)
    return record(client, chat)["cache_miss"]


@pytest.fixture(scope="module", params=["dense", "hybrid"])
def client(request, tmp_path_factory):
    with serving(
        tmp_path_factory.mktemp("misses"), request.param, NO_READING_AHEAD, capture=True
    ) as client:
        yield client


def test_follow_ups_rewinds_and_other_conversations_have_none(client):
    chat = Chat("ordinary")
    assert [miss(client, chat, size) for size in (100, 1500, 100)] == [None] * 3
    del chat.messages[-2:]
    chat.name = "rewound"
    assert miss(client, chat) is None
    assert miss(client, Chat("ordinary", name="task"), 1500) is None
    assert miss(client, Chat("unrelated", name="other")) is None


def test_a_time_in_the_system_prompt(client):
    chat = Chat("timed", name="timed")
    rules = chat.messages[0]["content"]
    chat.messages[0]["content"] = f"It is 9:59. {rules}"
    miss(client, chat)
    chat.messages[0]["content"] = f"It is 10:00. {rules}"
    found = miss(client, chat)
    assert found["cause"] == "system_changed" and 2000 < found["tokens"] < 2250
    shown = record(client, chat)
    assert "It is 9:59" in shown["parting"]["before"] and "It is 10:00" in shown["parting"]["now"]
    assert any("the system prompt changed" in sentence for sentence in shown["why"])
    assert 'lost_tokens_total{cause="system_changed",model="a"} 2' in client.get("/metrics").text
    task = Chat(name="another task")
    task.messages[0]["content"] = f"It is 10:01. {rules}"
    assert miss(client, task)["cause"] == "system_changed"


def test_another_agent_with_the_same_tools_has_none(client):
    miss(client, Chat("main", name="main"), tools=TOOLS[1:])
    assert miss(client, Chat("helper", name="helper"), tools=TOOLS[1:]) is None


def test_a_turn_that_its_client_leaves_still_has_its_figures_and_its_cause(tmp_path):
    model = tmp_path / "endless.gguf"
    write_scripted_gguf(model, "On and on. ", lab.template("Qwen-Qwen2.5-7B-Instruct"), loop=True)
    keys = {"model": model, "ctx-size": 32768, "stop-loops": "false"}

    def left(system, *texts):
        users = [{"role": "user", "content": text} for text in texts]
        messages = [{"role": "system", "content": system + filler("rules", 3000)}, *users]
        body = {"model": "a", "messages": messages, "stream": True}
        with gateway.http.stream("POST", CHAT, json=body) as answer:
            next(line for line in answer.iter_lines() if "On" in line)
        return record(gateway.http, SimpleNamespace(answer=answer))

    with GatewayServer(write_ini(tmp_path, {"a": keys})) as gateway:
        left("It is 9:59.", "Go.")
        follow_up = left("It is 9:59.", "Go.", "More.")
        changed = left("It is 10:00.", "Go.", "More.", "And more.")
    assert follow_up["outcome"] == "cancelled" and follow_up["tokens"]["cached"] > 2000
    assert (follow_up["cache_miss"], changed["cache_miss"]["cause"]) == (None, "system_changed")


def test_tools_in_another_order(client):
    chat = Chat("tools", name="tools")
    miss(client, chat, tools=TOOLS[:2])
    assert miss(client, chat, tools=TOOLS[1::-1])["cause"] == "tools_changed"


@pytest.mark.parametrize("index", [1, 2, 3])
def test_an_edited_message(client, index):
    chat = Chat(f"edited{index}", name=f"edited{index}")
    for _ in range(2):
        miss(client, chat, 300)
    chat.messages[index]["content"] = "Cleared. " + chat.messages[index]["content"]
    found = miss(client, chat)
    assert (found["cause"], found["message_index"]) == ("history_changed", index)


def test_thoughts_that_the_template_drops(client):
    chat = Chat("loop", name="loop")
    miss(client, chat)
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat.messages[-1] |= {"tool_calls": [call], "reasoning_content": filler("thought", 200)}
    chat.messages.append({"role": "tool", "tool_call_id": "c", "content": filler("result", 500)})
    in_the_loop = copy.deepcopy(chat.messages)
    assert miss(client, chat, messages=in_the_loop) is None
    del chat.messages[-2]
    found = miss(client, chat)
    assert found["cause"] == "thoughts_dropped" and found["tokens"] > 500


def test_arguments_that_the_client_shortens(client):
    chat = Chat("shortened", name="shortened")
    miss(client, chat)
    function = {"name": "edit", "arguments": json.dumps({"text": filler("file", 300)})}
    chat.messages[-1]["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
    chat.messages.append({"role": "tool", "tool_call_id": "c", "content": filler("result", 300)})
    miss(client, chat)
    function["arguments"] = '{"text": "..."}'
    found = miss(client, chat)
    assert (found["cause"], found["message_index"]) == ("history_changed", 2)


def test_a_state_that_was_evicted(tmp_path):
    chat, keys = Chat(), {"cache-ram": 0, "parallel": 1}
    with serving(tmp_path, "dense", keys, slot_cache_mib=0) as client:
        miss(client, chat)
        miss(client, Chat("other", name="other"))
        found = miss(client, chat)
        assert found["cause"] == "evicted" and "other conversations" in found["reason"]
        unload(client)
        found = miss(client, chat)
        assert found["cause"] == "evicted" and "unloaded" in found["reason"]


def test_a_state_that_cannot_be_restored(tmp_path):
    chat = Chat()
    with serving(tmp_path, "dense") as client:
        miss(client, chat)
        unload(client)
        assert miss(client, chat) is None
        unload(client)
        for file in states(tmp_path):
            file.write_bytes(file.read_bytes()[:-9] + b"something")
        found = miss(client, chat)
        assert found["cause"] == "not_restorable" and "damaged" in found["reason"]
        preset_for(tmp_path, "dense", c=4096, ctk="f32")
        wait_until(lambda: client.get("/models").json()["data"][0]["context_length"] == 4096)
        found = miss(client, chat)
        assert found["cause"] == "not_restorable" and "settings" in found["reason"]


def test_a_change_late_in_the_prompt_of_a_request_that_is_sent_again(client):
    def asked_at(time):
        chat = Chat(name="again")
        chat.messages[0]["content"] = f"It is {time}. {filler('late', 400)}"
        return miss(client, chat, tools=TOOLS)

    asked_at("09:14")
    assert asked_at("09:15")["cause"] == "system_changed"
