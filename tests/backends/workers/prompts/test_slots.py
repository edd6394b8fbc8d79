"""Turns that overlap, reading ahead, and keys that share nothing, on real workers."""

import copy
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.workers.prompts.cache import IDLE_SECONDS
from tests.backends.workers.prompts.test_keeping import (
    SHAPES,
    Chat,
    filler,
    needs_source_build,
    preset_for,
    serving,
    states,
    unload,
)
from tests.observe.test_misses import miss, record
from tests.support.servers import CHAT, GatewayServer, llama_server, wait_until, write_ini
from tests.support.streams import Meddler

pytestmark = pytest.mark.slow

KEYS = """
ada: {key: a, admin: true}
bo: {key: b}
cy: {key: c, cache-group: team}
di: {key: d, cache-group: team}
"""


def at_once(client, chats, size):
    with ThreadPoolExecutor(len(chats)) as threads:
        return sorted(threads.map(lambda chat: chat.processed(client, size), chats))


@pytest.mark.parametrize("shape", SHAPES)
def test_conversations_that_start_together_share_one_pass(tmp_path, shape):
    chats = [Chat(name=str(number)) for number in range(6)]
    for chat in chats:
        chat.messages[0]["content"] = filler("long", 9000)
    with serving(tmp_path, shape, {"ctx-size": 65536}) as client:
        *followers, leader = at_once(client, chats, 300)
        assert leader > 9000 and max(followers) < 400
        assert max(at_once(client, chats, 100)) < 200
        assert not states(tmp_path)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_what_is_shared_need_not_end_at_a_message(tmp_path, shape):
    def processed(question):
        messages = [{"role": "user", "content": filler("document", 16000) + filler(question, 1500)}]
        return client.post(CHAT, json={"model": "a", "messages": messages}).json()["timings"]

    with serving(tmp_path, shape, {"ctx-size": 65536}) as client, ThreadPoolExecutor() as threads:
        Chat().processed(client)
        assert sum(timings["prompt_n"] for timings in threads.map(processed, "xyz")) < 25000


@pytest.mark.parametrize("keys", [{}, {"cache-ram": 64}])
def test_more_chats_than_slots_or_context_need_no_disk(tmp_path, keys):
    chats = [Chat(system=number) for number in range(7)]
    with serving(tmp_path, "dense", keys | {"ctx-size": 6000}, slot_cache_mib=0) as client:
        assert min(chat.processed(client) for chat in chats) > 2000
        assert max(chat.processed(client) for chat in chats * 2) < 150
        assert not list(tmp_path.glob("slots/*"))


def test_memory_that_is_full_spills_to_disk(tmp_path):
    chats = [Chat(system=number) for number in range(8)]
    with serving(tmp_path, "dense", {"cache-ram": 1, "parallel": 1}) as client:
        for chat in chats:
            chat.processed(client)
        assert states(tmp_path)
        assert max(chat.processed(client) for chat in chats) < 150


def read_ahead(client):
    return float(re.search(r"read_ahead_tokens_total\S+ (\S+)", client.get("/metrics").text)[1])


def after_a_task(client):
    """A tool loop with thoughts, which the template drops once the user speaks again."""
    chat = Chat()
    chat.messages.append({"role": "user", "content": "Fix it."})
    for number in range(3):
        call = {"id": f"c{number}", "function": {"name": "find", "arguments": "{}"}}
        thought = filler(number, 200)
        chat.messages += [
            {"role": "assistant", "reasoning_content": thought, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": filler(-number, 700)},
        ]
    task = {"model": "a", "messages": copy.deepcopy(chat.messages)}
    chat.messages.append(client.post(CHAT, json=task).json()["choices"][0]["message"])
    return chat, task


@pytest.mark.parametrize("shape", SHAPES)
def test_the_next_prompt_is_read_ahead_and_charged_to_nobody(tmp_path, shape):
    with serving(tmp_path, shape) as client:
        chat, _ = after_a_task(client)
        wait_until(lambda: read_ahead(client) > 2100)
        assert chat.processed(client) < 130
        assert not states(tmp_path)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_wrong_guess_costs_nothing(tmp_path, shape):
    with serving(tmp_path, shape) as client:
        _, task = after_a_task(client)
        wait_until(lambda: read_ahead(client) > 2100)
        assert client.post(CHAT, json=task).json()["timings"]["prompt_n"] < 10


def test_reading_ahead_can_be_turned_off(tmp_path):
    with serving(tmp_path, "dense", {"read-ahead": "false"}) as client:
        chat, _ = after_a_task(client)
        time.sleep(2 * IDLE_SECONDS)
        assert (chat.processed(client) > 2100, read_ahead(client)) == (True, 0)


@pytest.mark.parametrize("slots", [1, 4])
def test_keys_share_a_state_only_in_a_group(tmp_path, slots):
    def cached(key):
        client.headers["x-api-key"] = key
        (chat := Chat()).processed(client)
        return chat.answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    (tmp_path / "keys.yaml").write_text(KEYS)
    settings = {"keys_file": tmp_path / "keys.yaml"}
    with serving(tmp_path, "dense", {"parallel": slots, "ctx-size": 16384}, **settings) as client:
        assert [cached(key) > 0 for key in "acda"] == [False, False, True, True]
        unload(client)
        assert [cached(key) > 0 for key in "bad"] == [False, True, True]


SECRET = filler("secret", 100)


@pytest.mark.parametrize("probe", [{"id_slot": 0}, {"prompt": [SECRET, "x"]}])
def test_no_field_reaches_another_keys_slot(tmp_path, probe):
    (tmp_path / "keys.yaml").write_text(KEYS)
    with serving(tmp_path, "dense", {"parallel": 1}, keys_file=tmp_path / "keys.yaml") as client:
        body = {"model": "a", "prompt": SECRET, "max_tokens": 1}
        client.post("/v1/completions", json=body, headers={"x-api-key": "a"})
        guess = body | probe
        answer = client.post("/v1/completions", json=guess, headers={"x-api-key": "b"}).json()
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_going_back_to_an_earlier_system_prompt_is_a_miss(tmp_path):
    chat, rules = Chat(), [filler(name, 2000) for name in "aba"]
    with serving(tmp_path, "dense") as client:
        for chat.messages[0]["content"] in rules:
            found = miss(client, chat, 500)
    assert found["cause"] == "system_changed" and found["tokens"] > 400


def test_a_crash_is_not_called_an_eviction(tmp_path):
    chat = Chat()
    with GatewayServer(preset_for(tmp_path, "dense")) as gateway:
        chat.processed(gateway.http)
        gateway.workers()[0].kill()
        wait_until(lambda: "lost a" in gateway.log.read_text())
        found = miss(gateway.http, chat)
    assert found["cause"] == "not_restorable" and "crashed" in found["reason"]


def test_a_turn_that_a_stop_string_ends_shows_what_was_cached(tmp_path):
    chat = Chat()
    with serving(tmp_path, "dense") as client:
        chat.processed(client)
        assert chat.processed(client, stop=["All"]) < 150
        assert record(client, chat)["tokens"]["cached"] > 2000


@needs_source_build()
def test_a_turn_keeps_its_slot_when_its_thought_is_cut(tmp_path):
    chats = [Chat(system=number) for number in range(3)]
    with serving(tmp_path, "hybrid", {"ctx-size": 16384}) as client:
        at_once(client, chats, 100)
        for chat in chats:
            assert chat.processed(client, reasoning={"max_tokens": 1}) < 150
            assert chat.answer.json()["timings"]["prompt_n"] < 170


def test_an_attached_worker_gets_checkpoints_although_its_file_is_elsewhere(tmp_path):
    preset_for(tmp_path)
    with llama_server(tmp_path / "hybrid.gguf") as worker, Meddler(worker) as relay:
        (tmp_path / "hybrid.gguf").unlink()
        with GatewayServer(write_ini(tmp_path, {"a": {"url": relay.url}})) as gateway:
            tasks = [Chat(name=name).processed(gateway.http, 1500) for name in "xy"]
    assert tasks[0] > 3500 and tasks[1] < 1600
    assert not any("id_slot" in body for body in relay.bodies)
