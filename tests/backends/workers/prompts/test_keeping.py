"""Conversations across unloads, edits and restarts, on real workers."""

import base64
import random
import stat

import pytest

from backends.workers.prompts import disk, policy
from backends.workers.prompts.slots import Slots
from gateway.chat.errors import GatewayError
from tests.support import lab
from tests.support.in_process import app_client
from tests.support.projector import picture, write_projector
from tests.support.servers import CHAT, HELLO, llama_server, wait_until, write_ini
from tests.support.shaped_gguf import write_shaped_gguf

pytestmark = pytest.mark.slow

REPLY = ["Let me see.\n", "</think>", "\n\nAll is well."]


def filler(seed, size):
    return "".join(random.Random(seed).choices("abcdefgh  ", k=size)).join("[]")


def preset_for(folder, shape="hybrid", **keys):
    model = folder / f"{shape}.gguf"
    if not model.exists():
        write_shaped_gguf(model, shape, REPLY, lab.template("Qwen3.5-4B"))
    return write_ini(folder, {"*": {"threads": 1, "ctx-size": 8192}, "a": {"model": model} | keys})


def serving(folder, shape="hybrid", keys=None, **settings):
    return app_client(preset_for(folder, shape, **keys or {}), cache_dir=folder, **settings)


class Chat:
    def __init__(self, system="system", name="chat"):
        self.name, self.messages = name, [{"role": "system", "content": filler(system, 2000)}]

    def processed(self, client, size=100, **fields):
        """Takes a turn, and returns the number of tokens that the worker processed for it."""
        text = filler(f"{self.name}{len(self.messages)}", size)
        self.messages.append({"role": "user", "content": text})
        self.answer = client.post(CHAT, json={"model": "a", "messages": self.messages} | fields)
        self.messages.append(self.answer.json()["choices"][0]["message"])
        usage = self.answer.json()["usage"]
        return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]


def unload(client):
    assert client.post("/models/unload", json={"model": "a", "wait": True}).status_code == 200


def states(folder):
    return sorted(folder.glob("slots/*.state"))


def needs_source_build(*values):
    """Build 9222's files hold no checkpoints, so such a model gains little from a saved state."""
    skip = pytest.mark.skipif(lab.NEW_BUILD != lab.SOURCE_BUILD, reason="it needs whole files")
    return pytest.param(*values, marks=skip) if values else skip


SHAPES = ["dense", needs_source_build("hybrid"), needs_source_build("sliding")]


@pytest.mark.parametrize("shape", ["dense", "hybrid", "sliding"])
def test_a_plain_conversation_keeps_its_cache_on_any_build(tmp_path, shape):
    chat = Chat()
    with serving(tmp_path, shape) as client:
        assert [chat.processed(client, 300) < 400 for _ in range(4)] == [False, True, True, True]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_turn_a_rewind_and_a_new_task_after_a_restart(tmp_path, shape):
    chat = Chat()
    with serving(tmp_path, shape) as client:
        assert chat.processed(client, 1100) > 3100, "primed tokens count as processed"
        assert chat.answer.json()["timings"]["prompt_n"] > 3100
        assert chat.processed(client) < 150
        assert not states(tmp_path), "an ordinary turn writes nothing"
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("slots/*")}
    assert (modes, stat.S_IMODE((tmp_path / "slots").stat().st_mode)) == ({0o600}, 0o700)
    with serving(tmp_path, shape) as client:
        assert chat.processed(client) < 150
        del chat.messages[-4:]
        chat.name = "rewound"
        assert chat.processed(client) < 150
        assert Chat(name="task").processed(client) < 150


@needs_source_build()
def test_subagents_with_one_system_prompt_take_turns(tmp_path):
    agents = [Chat(name=name) for name in "xyz"]
    with serving(tmp_path) as client:
        assert [agent.processed(client, 1200) < 1300 for agent in agents] == [False, True, True]
        assert max(agent.processed(client) for agent in agents) < 150
        written = states(tmp_path)
        assert max(agent.processed(client) for agent in agents * 2) < 150
        assert states(tmp_path) == written


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_an_older_copy_hides_no_newer_state(tmp_path, shape):
    agents = [Chat(name=name) for name in "xyz"]
    with serving(tmp_path, shape, {"ctx-size": 16384}) as client:
        for size in (200, 2700):
            for agent in agents:
                agent.processed(client, size)
        assert max(agent.processed(client, 500) for agent in agents * 3) < 600


@needs_source_build()
@pytest.mark.parametrize("shape", ["hybrid", "sliding"])
@pytest.mark.parametrize("thinks", [True, False])
def test_saving_goes_back_only_to_the_last_checkpoint(tmp_path, shape, thinks):
    chat, switch = Chat(), {"chat_template_kwargs": {"enable_thinking": thinks}}
    with serving(tmp_path, shape) as client:
        chat.processed(client, 1500, **switch)
        unload(client)
        assert chat.processed(client, **switch) < 200


@needs_source_build()
def test_new_tasks_after_a_restore_all_start_from_the_system_prompt(tmp_path):
    with serving(tmp_path) as client:
        Chat().processed(client)
        unload(client)
        assert max(Chat(name=name).processed(client, 900) for name in "xyz") < 1000
        unload(client)
        assert Chat(name="later").processed(client) < 150


def test_tasks_that_follow_the_same_notes_in_one_message(tmp_path):
    def processed(task):
        parts = [{"type": "text", "text": text} for text in (filler("notes", 3000), task)]
        body = {"model": "a", "messages": [*Chat().messages, {"role": "user", "content": parts}]}
        return client.post(CHAT, json=body).json()["timings"]["prompt_n"]

    with serving(tmp_path) as client:
        assert [processed(filler(name, 900)) < 1000 for name in "xyz"] == [False, True, True]


@pytest.mark.parametrize("dialect", ["auto", "worker"])
@pytest.mark.parametrize(
    ("reply", "limit"), [(REPLY, 1), (REPLY[:1], 20), (REPLY[:2], 20)], ids=["one", "open", "empty"]
)
def test_a_prompt_that_a_recurrent_model_holds_whole_is_no_crash(tmp_path, dialect, reply, limit):
    write_shaped_gguf(tmp_path / "hybrid.gguf", "hybrid", reply, lab.template("Qwen3.5-4B"))
    body = {"model": "a", "messages": HELLO, "max_tokens": limit, "temperature": 0}
    with serving(tmp_path, keys={"dialect": dialect}) as client:
        assert [client.post(CHAT, json=body).status_code for _ in range(3)] == [200] * 3
        retries = [line for line in client.get("/metrics").text.split("\n") if '"retry"' in line]
        assert {line.rpartition(" ")[2] for line in retries} == {"0.0"}


def test_more_conversations_than_the_worker_has_memory_for(tmp_path):
    chats = [Chat(system=name) for name in "xyz"]
    with serving(tmp_path, "dense", {"cache-ram": 0, "parallel": 2}) as client:
        assert min(chat.processed(client) for chat in chats) > 2000
        assert max(chat.processed(client) for chat in chats) < 150


def test_an_edit_keeps_the_states_that_it_leaves_valid(tmp_path):
    def edit(**keys):
        preset_for(tmp_path, "dense", **keys)
        wait_until(lambda: client.get("/models").json()["data"][0]["context_length"] == keys["c"])

    chat = Chat()
    with serving(tmp_path, "dense") as client:
        chat.processed(client)
        edit(c=4096)
        assert chat.processed(client) < 150
        edit(c=6144, ctk="f32")
        assert chat.processed(client) > 2000


def test_a_forwarded_model_keeps_its_conversation(tmp_path):
    chat = Chat()
    with serving(tmp_path, "dense", {"dialect": "worker"}) as client:
        chat.processed(client)
        unload(client)
        assert chat.processed(client) < 150


def test_forwarded_agents_with_one_system_prompt_stay_apart(tmp_path):
    agents = [Chat(name=name) for name in "xy"]
    with serving(tmp_path, "dense", {"dialect": "worker"}) as client:
        for agent in agents:
            agent.processed(client, 1500)
        assert max(agent.processed(client) for agent in agents) < 150


def test_new_tasks_get_a_checkpoint_again_after_a_long_conversation(tmp_path):
    chat = Chat()
    with serving(tmp_path) as client:
        for _ in range(36):
            chat.processed(client, 20)
        tasks = [Chat(name=name).processed(client) for name in "xyz"]
        assert max(tasks[1:]) < 150


@pytest.mark.parametrize("shape", SHAPES)
def test_a_new_task_after_a_long_conversation_and_a_title(tmp_path, shape):
    chat = Chat()
    with serving(tmp_path, shape, {"ctx-size": 16384}) as client:
        chat.processed(client)
        chat.processed(client, 7000)
        Chat("title").processed(client)
        assert Chat(name="task").processed(client) < 150
        assert chat.processed(client) < 150


def test_a_turn_that_is_given_up_is_not_primed_again(tmp_path, monkeypatch):
    async def failing_once(self, content, *more):
        primed.append(len(content))
        if len(primed) == 2:
            raise GatewayError(400, "The client has left.")
        return await prime(self, content, *more)

    chat, primed, prime = Chat(), [], Slots.prime
    monkeypatch.setattr(Slots, "prime", failing_once)
    chat.messages += [
        {"role": role, "content": filler(role, 900)} for role in ("user", "assistant")
    ]
    with serving(tmp_path) as client:
        first_try = {"model": "a", "messages": [*chat.messages, *HELLO]}
        assert client.post(CHAT, json=first_try).status_code == 400
        assert chat.processed(client) < 2100
    assert primed[0] < primed[1] <= min(primed[2:])


def test_an_attached_workers_conversation_outlives_the_gateway(tmp_path):
    preset_for(tmp_path)
    chat = Chat()
    with llama_server(tmp_path / "hybrid.gguf") as worker:
        preset, processed = write_ini(tmp_path, {"a": {"url": worker.url}}), []
        for _ in range(2):
            with app_client(preset, cache_dir=tmp_path) as client:
                processed.append(chat.processed(client, 1500))
    assert processed[0] > 3500 and processed[1] < 1600


def test_an_unchanged_state_is_not_written_again(tmp_path):
    chat = Chat()
    with serving(tmp_path, "dense") as client:
        chat.processed(client)
        unload(client)
        written = states(tmp_path)
        del chat.messages[1:]
        assert chat.processed(client) < 10
        unload(client)
        assert states(tmp_path) == written
        chat.processed(client)
        unload(client)
        assert len(states(tmp_path)) == 1, "the conversation's earlier state is replaced"


@pytest.mark.parametrize("suffix", ["state", "json"])
def test_a_damaged_file_is_only_a_miss(tmp_path, suffix):
    chat = Chat()
    with serving(tmp_path, "dense") as client:
        chat.processed(client)
    (damaged,) = tmp_path.glob(f"slots/*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:-9] + b"damaged!!")
    from_the_first_release = tmp_path / "slots" / f"{'0' * 32}.0.1234abcd"
    from_the_first_release.touch()
    with serving(tmp_path, "dense") as client:
        assert chat.processed(client) > 2000
        assert not list(tmp_path.glob("slots/*"))


@pytest.mark.parametrize("fault", ["full disk", "dying worker", "no time"])
def test_a_failed_save_is_only_a_miss(tmp_path, monkeypatch, fault):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    async def dying(self, slot, action, filename):
        (tmp_path / "slots" / filename).write_bytes(b"half")
        await self._connection.close()
        return await act(self, slot, action, filename)

    chat, act = Chat(), Slots.act
    if fault == "full disk":
        monkeypatch.setattr(disk, "_private", no_space)
    seconds = 1e-9 if fault == "no time" else 10
    with serving(tmp_path, "dense", slot_save_seconds=seconds) as client:
        chat.processed(client)
        if fault == "dying worker":
            monkeypatch.setattr(Slots, "act", dying)
        unload(client)
        monkeypatch.undo()
        assert not list(tmp_path.glob("slots/*"))
        assert chat.processed(client) > 2000


def test_the_store_keeps_the_newest_within_its_cap(tmp_path):
    chats = [Chat(system=number) for number in range(5)]
    with serving(tmp_path, "dense", slot_cache_mib=1) as client:
        for chat in chats:
            chat.processed(client)
        unload(client)
        assert 0 < sum(path.stat().st_size for path in tmp_path.glob("slots/*")) <= 1 << 20
        assert chats[-1].processed(client) < 150
        assert chats[0].processed(client) > 2000


def test_a_projector_keeps_the_cache_or_is_reported(tmp_path, caplog):
    preset_for(tmp_path)
    projector, chat = write_projector(tmp_path / "hybrid.gguf"), Chat()
    image = {"type": "image_url", "image_url": {"url": base64.b64encode(picture()).decode()}}
    chat.messages.append({"role": "user", "content": [image, {"type": "text", "text": "See."}]})
    with serving(tmp_path, keys={"mmproj": projector}) as client:
        chat.processed(client)
        unload(client)
        kept = chat.processed(client) < 150
    assert kept is (lab.NEW_BUILD == lab.SOURCE_BUILD)
    assert ("no-mmproj" in caplog.text) is not kept


def test_a_restored_conversation_gives_a_real_models_cold_answer(tmp_path, smol_gguf):
    story = "The red box holds a key. The blue box holds a coin. The green box is empty. " * 6
    messages = [{"role": "system", "content": story}, {"role": "user", "content": "Hello."}]
    later = [*messages, {"role": "assistant", "content": "Hi."}]
    later.append({"role": "user", "content": "What does the red box hold?"})

    def ask(messages, **fields):
        body = {"messages": messages, "temperature": 0, "max_tokens": 6} | fields
        return client.post(CHAT, json=body).json()

    with app_client(write_ini(tmp_path, {"a": {"model": smol_gguf}}), cache_dir=tmp_path) as client:
        ask(messages, max_tokens=1)
        unload(client)
        restored, cold = ask(later), ask(later, cache_prompt=False)
    assert restored["timings"]["cache_n"] > 100 > cold["timings"]["cache_n"]
    assert restored["choices"] == cold["choices"]


def test_a_primed_prompt_gives_a_real_models_cold_answer(tmp_path, smol_gguf, monkeypatch):
    # SmolLM2 is dense, and would not be primed.
    monkeypatch.setattr("backends.workers.prompts.shape.needs_checkpoints", lambda *_: True)
    monkeypatch.setattr(policy, "WORTH_A_ROUND_TRIP", 100)
    story = "The red box holds a key. The blue box holds a coin. The green box is empty. " * 4
    question = {"role": "user", "content": "What does the red box hold?"}
    body = {"messages": [{"role": "system", "content": story}, question], "max_tokens": 6}
    template = lab.templates_dir() / "Qwen-Qwen2.5-7B-Instruct.jinja"
    preset = write_ini(tmp_path, {"a": {"model": smol_gguf, "chat-template-file": template}})
    with app_client(preset) as client:
        primed, cold = (
            client.post(CHAT, json=body | {"temperature": 0, "cache_prompt": cache}).json()
            for cache in (True, False)
        )
    assert primed["usage"] == cold["usage"]
    assert primed["choices"] == cold["choices"]
