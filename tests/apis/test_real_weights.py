"""granite-4.0-350m, as the starter converts it, runs a tool loop in each API.

The tests assert what the gateway guarantees, and nothing about the model's wording.
"""

import functools
import re

import jsonschema
import pytest

from tests.support.sdk_turns import TURNS, WEATHER, chat_turn
from tests.support.servers import GatewayServer, write_ini

pytestmark = pytest.mark.slow
MARKUP = re.compile(r"<\||</?tool_")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, granite_gguf):
    keys = {"model": granite_gguf, "ctx-size": 2048, "temp": 0, "n-predict": 200}
    preset = write_ini(tmp_path_factory.mktemp("granite"), {"granite": keys})
    with GatewayServer(preset, "--api-key", "one") as server:
        server.http.headers["x-api-key"] = "one"
        yield server


@functools.cache
def tool_loop(gateway, turn, stream):
    history = [{"role": "user", "content": "What is the weather in Oslo? Use the tool."}]
    return [turn(gateway, "granite", history, stream) for _ in range(2)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("turn", TURNS)
def test_a_tool_loop(gateway, turn, stream):
    (thought, before, calls, first), (_, answer, _, second) = tool_loop(gateway, turn, stream)
    assert calls and answer.strip() and not thought and not MARKUP.search(before + answer)
    for name, arguments in calls:
        assert name == WEATHER["name"]
        jsonschema.validate(arguments, WEATHER["parameters"])
    # Every API adds the same tokens for a call and its result. The first prompts may differ by a
    # token, since Ollama's SDK reorders the keys of a schema.
    (_, _, in_chat, chats_first), (*_, chats_second) = tool_loop(gateway, chat_turn, False)
    assert (calls, second - first) == (in_chat, chats_second - chats_first)


def test_the_turn_after_a_call_processes_only_what_is_new(gateway):
    tools = [{"type": "function", "function": WEATHER}]
    history = [{"role": "user", "content": "How is the weather in Lima?"}]
    first = gateway.chat("granite", history, tools=tools, tool_choice="required").json()
    call = first["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Dry."}
    second = gateway.chat("granite", [*history, call, result], tools=tools, max_tokens=1).json()
    cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached >= first["usage"]["prompt_tokens"]


def test_it_tokenizes_like_the_original(gateway):
    body = {"model": "granite", "content": "It's 2048123,  naïve\n\n\tx += 1 😀<tool_call>"}
    # From the tokenizers library, given the repository's tokenizer.json.
    expected = "2181 596 220 7854 19270 18 11 220 95980 588 271 10436 1447 220 16 91416 100270"
    assert gateway.http.post("/tokenize", json=body).json()["tokens"] == [
        *map(int, expected.split())
    ]
