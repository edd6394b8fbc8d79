"""Slots that share one cache, which is what a preset with no `parallel` gets."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.workers.worker import Props
from tests.support.servers import GatewayServer, llama_server, scripted, sse, write_ini
from tests.support.streams import text_of

CONTEXT = 2048
REPLY = "Here is the whole answer, from its first word to its last."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
ROUND = "abcdefghijklmnopqrst"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    models = {
        "rendered": scripted(folder, "rendered", REPLY, "Qwen-Qwen2.5-7B-Instruct"),
        "forwarded": scripted(folder, "forwarded", REPLY, CHATML),
        "endless": scripted(folder, "endless", ROUND, "Qwen-Qwen2.5-7B-Instruct", loop=True),
    }
    sections = {name: {"model": path, "ctx-size": CONTEXT} for name, path in models.items()}
    sections["endless"]["stop-loops"] = "false"
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


def prompt(seed, tokens):
    """Each letter is one token of a scripted model."""
    return [{"role": "user", "content": "".join(random.Random(seed).choices("xyz", k=tokens))}]


@pytest.mark.parametrize("model", ["rendered", "forwarded"])
def test_requests_of_mixed_sizes_wait_for_room_and_all_end_whole(gateway, model):
    def ask(seed):
        tokens = random.Random(seed).choice([10, 10, 400, 900, int(CONTEXT * 0.8) - 150])
        return text_of(gateway.chat(model, prompt(seed, tokens), stream=seed % 2 == 0))

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(ask, range(40))) == [REPLY] * 40
    assert gateway.metric("recoveries_total", model=model) == 0


def test_plain_completions_wait_for_room_too(gateway):
    def ask(seed):
        body = {"model": "rendered", "prompt": prompt(seed, 1500)[0]["content"], "temperature": 0}
        return gateway.http.post("/v1/completions", json=body).json()["choices"][0]["text"]

    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(ask, range(8))) == [REPLY] * 8
    assert gateway.metric("recoveries_total", model="rendered") == 0


def test_replies_that_outgrow_the_cache_go_on_one_after_another(gateway):
    def ask(seed):
        fields = {"max_tokens": 1500, "stream_options": {"include_usage": True}}
        response = gateway.chat("endless", prompt(seed, 5), stream=seed % 2 == 0, **fields)
        last = sse(response.text)[-1] if seed % 2 == 0 else response.json()
        return text_of(response), last["usage"]["completion_tokens"]

    gateway.chat("endless", max_tokens=1)
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(ask, range(4))) == [(ROUND * 300, 1500)] * 4
    # Only requests that run side by side can fill it.
    assert gateway.metric("recoveries_total", model="endless", kind="cache_full") >= 2


def test_streams_that_could_not_be_continued_wait_for_all_their_room(gateway):
    def ask(seed):
        fields = {"max_tokens": 900, "grammar": "root ::= [a-t]*", "stream": True}
        return text_of(gateway.chat("endless", prompt(seed, 5), **fields))

    with ThreadPoolExecutor(3) as clients:
        assert list(clients.map(ask, range(3))) == [ROUND * 180] * 3


def test_a_prompt_beyond_the_context_is_still_refused(gateway):
    with ThreadPoolExecutor(4) as clients:
        answers = clients.map(lambda seed: gateway.chat("rendered", prompt(seed, 3000)), range(4))
        assert {answer.json()["error"]["code"] for answer in answers} == {"context_length_exceeded"}


def test_an_attached_server_with_automatic_slots_shares_its_cache(tmp_path):
    model = scripted(tmp_path, "m", REPLY, "Qwen-Qwen2.5-7B-Instruct")
    with (
        llama_server(model, "-c", CONTEXT, "-np", -1) as worker,
        GatewayServer(write_ini(tmp_path, {"*": {}, "m": {"url": worker.url}})) as gateway,
        ThreadPoolExecutor(4) as clients,
    ):
        answers = clients.map(lambda seed: gateway.chat("m", prompt(seed, 1300)), range(8))
        assert list(map(text_of, answers)) == [REPLY] * 8
        assert gateway.metric("recoveries_total") == 0


@pytest.mark.parametrize(
    ("slots", "options", "shared"),
    [
        (4, {}, 8192),
        (4, {"parallel": "-1"}, 8192),
        (4, {"parallel": "4"}, 0),
        (1, {}, 0),
        (2, {"parallel": "2", "kv-unified": "true"}, 8192),
        (4, {"ctx-size": "20000"}, 20000),
        (4, {"kv-unified-per-slot": "8192"}, 0),
    ],
)
def test_which_workers_share_a_cache(slots, options, shared):
    props = Props({"total_slots": slots, "default_generation_settings": {"n_ctx": 8192}})
    assert props.shared_tokens(options) == shared
