"""A stream outlives its worker."""

import json

import pytest

from tests.support import lab
from tests.support.servers import CHAT, HELLO, GatewayServer, llama_server, scripted, sse, write_ini
from tests.support.streams import Meddler, deltas, streamed_with_a_break, text_of

pytestmark = pytest.mark.slow

REPLY = (
    "Paris, é, first.\n</think>\n\nLet me look.\n\n<tool_call>\n<function=weather>\n"
    "<parameter=city>\nParis\n</parameter>\n</function>\n</tool_call>"
)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
JSON = '{"city": "Paris", "days": [1, 22, 333]}'
# The model is sure of each token of this answer, so rounding does not change it.
MONTHS = [{"role": "user", "content": "List the twelve months of the year, one on each line."}]
CACHE_FULL = {"code": 500, "message": "Context size has been exceeded."}
UNKNOWN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A gateway, and for each model what stands between it and that model's real worker."""
    folder = tmp_path_factory.mktemp("continuing")
    with (
        llama_server(scripted(folder, "agent", REPLY)) as agent,
        llama_server(scripted(folder, "json", JSON, "Qwen-Qwen2.5-7B-Instruct")) as writer,
        Meddler(agent) as first,
        Meddler(writer) as second,
    ):
        preset = write_ini(folder, {"agent": {"url": first.url}, "json": {"url": second.url}})
        with GatewayServer(preset) as gateway:
            yield gateway, {"agent": first, "json": second}


def seen(response):
    calls = [call["function"] for each in deltas(response, "tool_calls") for call in each]
    last, usage = sse(response.text)[-2]["choices"][0], sse(response.text)[-1]["usage"]
    texts = ["".join(deltas(response, name)) for name in ("reasoning_content", "content")]
    counts = (usage["prompt_tokens"], usage["completion_tokens"])
    return *texts, calls, last["finish_reason"], counts


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("agent", {"tools": [WEATHER]}),
        ("agent", {"tools": [WEATHER], "max_tokens": 9}),
        ("json", {"response_format": {"type": "json_object"}}),
    ],
)
@pytest.mark.parametrize("error", [None, CACHE_FULL])
def test_a_break_at_any_token_changes_nothing(broken, model, fields, error):
    gateway, meddlers = broken
    fields = fields | {"stream": True, "stream_options": {"include_usage": True}}
    whole = seen(gateway.chat(model, **fields))
    before = gateway.metric("recoveries_total", model=model)
    for tokens in range(whole[-1][1]):
        meddlers[model].cut_next_stream(tokens, error)
        assert seen(gateway.chat(model, **fields)) == whole, tokens
    assert gateway.metric("recoveries_total", model=model) - before == whole[-1][1]


def test_a_call_that_was_not_sent_starts_again_under_its_grammar(broken):
    gateway, meddlers = broken
    meddlers["agent"].cut_next_stream(25)
    assert deltas(gateway.chat("agent", tools=[WEATHER], stream=True), "tool_calls")
    again = meddlers["agent"].bodies[-1]
    assert again["grammar_lazy"] and len(again["prompt"]) < 15


@pytest.mark.parametrize("route", [CHAT, "/completion"])
def test_json_goes_on_under_its_grammar(broken, route):
    """The scripted model wants 333, which the schema does not allow."""
    gateway, meddlers = broken
    days = {"type": "array", "items": {"type": "integer", "maximum": 99}, "maxItems": 3}
    schema = {"properties": {"city": {"const": "Paris"}, "days": days}, "required": ["days"]}
    asked = {"messages": HELLO} if route == CHAT else {"prompt": "Go"}
    body = asked | {"model": "json", "json_schema": schema, "temperature": 0, "stream": True}

    def answer():
        response = gateway.http.post(route, json=body | {"max_tokens": 20})
        chunks = sse(response.text)
        return text_of(response) if route == CHAT else "".join(c["content"] for c in chunks)

    whole = answer()
    meddlers["json"].cut_next_stream(3)
    assert answer() == whole and "333" not in whole


@pytest.mark.parametrize("limit", [3, 100])
@pytest.mark.parametrize("error", [None, CACHE_FULL])
def test_plain_text_goes_on(broken, limit, error):
    gateway, meddlers = broken
    body = {"model": "json", "prompt": "Go", "stream": True, "n_predict": limit, "temperature": 0}
    whole = sse(gateway.http.post("/completion", json=body).text)
    meddlers["json"].cut_next_stream(3, error)
    chunks = sse(gateway.http.post("/completion", json=body).text)
    for name in ("content", "tokens_predicted", "tokens_evaluated", "stop_type"):
        assert [chunk.get(name) for chunk in chunks] == [chunk.get(name) for chunk in whole]


def test_forwarded_text_that_came_with_an_error_reaches_the_client(tmp_path):
    model = scripted(tmp_path, "m", JSON, UNKNOWN_TEMPLATE)
    with (
        llama_server(model) as worker,
        Meddler(worker) as meddler,
        GatewayServer(write_ini(tmp_path, {"m": {"url": meddler.url}})) as gateway,
    ):
        meddler.cut_next_stream(4, CACHE_FULL)
        text = text_of(gateway.chat("m", stream=True))
    prefill = meddler.bodies[-1]["messages"][-1]
    assert prefill["role"] == "assistant" and prefill["content"]
    # A scripted model begins again after a prefill.
    assert text == prefill["content"] + JSON


def test_a_clients_own_grammar_cannot_be_continued(broken):
    gateway, meddlers = broken
    meddlers["json"].cut_next_stream(3)
    response = gateway.chat("json", stream=True, grammar=f"root ::= {json.dumps(JSON)}")
    assert sse(response.text)[-1]["error"]["code"] == "worker_lost"


@pytest.mark.parametrize(
    "template", [pytest.param(None, marks=pytest.mark.slow), "Qwen-Qwen2.5-7B-Instruct"]
)
def test_a_real_model_that_is_killed_finishes_its_answer(tmp_path, smol_gguf, template):
    keys = {"model": smol_gguf, "ctx-size": 1024}
    if template:
        keys["chat-template-file"] = lab.templates_dir() / f"{template}.jinja"

    def answer(interrupt):
        fields = {"max_tokens": 40, "cache_prompt": False}
        chunks = streamed_with_a_break(gateway, "m", 8, interrupt, MONTHS, **fields)
        assert chunks[-1]["choices"][0]["finish_reason"] == "length"
        return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)

    with GatewayServer(write_ini(tmp_path, {"m": keys})) as gateway:
        whole = answer(None)
        (worker,) = gateway.workers()
        continued = answer(worker.kill)
        assert gateway.metric("recoveries_total", kind="continued") == 1
    assert continued == whole
