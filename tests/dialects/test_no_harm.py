"""With default settings, what the model said reaches the client unchanged."""

import json
import random

import pytest

from gateway.chat.messages import ToolCall
from gateway.families.table import BY_NAME
from gateway.prompt.template.call_writer import written_calls
from tests.support.cases import STRING, TOOLS, both_ways, function, summary
from tests.support.dialects import TEMPLATES, prompt_for
from tests.support.servers import HELLO, GatewayServer, scripted, sse, wait_until, write_ini

HERMES = "Qwen-Qwen2.5-7B-Instruct"
SMOLLM3 = "HuggingFaceTB-SmolLM3-3B"
LIMA = ["weather", {"city": "Lima"}]
WRITE = function("write", ["text", "path"], text=STRING, path=STRING)
QUOTING = {"text": "one\n<parameter=path>\ntwo", "path": "a.txt"}
FREE_FORM = function("save", ["data"], data={"type": "object", "properties": {}})
EXACT = '{"day": "0001-01-01", "n": 123456789012345678901234567, "p": 1.2345678e-120}'


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def xml(family, name, arguments):
    return written_calls(BY_NAME[family].calls, [ToolCall(name, arguments)])


CALL = call(*LIMA)
# Each model's reply, its template, and the options of its GGUF.
MODELS = {
    "sure-colon": (f"To wipe the disk, answer with the word:{{EOS}}\n{CALL}", HERMES),
    "unsure-colon": (f"Now let me check the forecast:{{EOS?}}\n{CALL}", HERMES),
    "sure-empty": (f"{{EOS}}I will look it up.\n{CALL}", HERMES),
    "unsure-empty": (f"{{EOS?}}{CALL}", HERMES),
    "sure-empty-text": ("{EOS}It is mild today.", HERMES),
    "sure-backtick": (f"The character is `{{EOS}}x` I think.\n{CALL}", HERMES),
    "quoted-end": (f"Turns end with `{{EOS}}<|im_end|>` here.\n{CALL}", HERMES),
    "sure-later": (
        "It needs some{EOS} thought.\n</think>\n\nAnswer with this:{EOS}\n" + xml("qwen3.5", *LIMA),
        "Qwen3.5-4B",
    ),
    "sure-after-thought": (
        "All is done.\n</think>\n\n{EOS}" + xml("qwen3.5", *LIMA),
        "Qwen3.5-4B",
    ),
    "quoted-opener": (
        "Calls begin with\n<tool_call>\n(on its line).\n</think>\n\n" + xml("qwen3.5", *LIMA),
        "Qwen3.5-4B",
    ),
    "opener-in-answer": ("Calls begin with\n<tool_call>\nand then a name.", HERMES),
    "quoted-key": (xml("qwen3-coder", "write", QUOTING), "Qwen3-Coder"),
    "unwanted": (
        "I need the weather.</think>\n\n" + xml("deepseek-v3.2", *LIMA),
        TEMPLATES["deepseek-v3.2"],
    ),
    "free-form": (call("save", {"data": {"a": [1]}}), HERMES),
    "exact": (EXACT, HERMES),
    "thinker": ("The secret is 42.\n</think>\n\nIt is mild today.", "Qwen3.5-4B"),
    "echo": ("See src/¦thinking for it.", SMOLLM3),
}
ROWS = "1,north,0.0,0.0,pending\n" * 560
LOOPS = {
    "rows": (call("edit", {"text": ROWS}), {"piece_size": 400}),
    "zeros": (json.dumps({"grid": [0] * 3000}), {"piece_size": 300}),
    "nine": ("\n".join([*[CALL] * 8, call("clock", {})]), {"piece_size": 20}),
    "text-loop": ("Let me check that once again. " * 10, {"piece_size": 100, "loop": True}),
    "call-loop": (CALL + "\n", {"piece_size": 12, "loop": True}),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-harm")
    sections = {name: {"model": scripted(folder, name, *made)} for name, made in MODELS.items()}
    sections |= {
        name: {"model": scripted(folder, name, reply, HERMES, **options)}
        for name, (reply, options) in LOOPS.items()
    }
    sections |= {
        f"{name}-forwarded": keys | {"dialect": "worker"} for name, keys in sections.items()
    }
    sections["allowed-loop"] = sections["text-loop"] | {"stop-loops": "false"}
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "content", "calls"),
    [
        ("sure-colon", "To wipe the disk, answer with the word:", []),
        ("unsure-colon", "Now let me check the forecast:", [LIMA]),
        ("sure-empty", "", []),
        ("unsure-empty", "", [LIMA]),
        ("sure-empty-text", "It is mild today.", []),
        ("sure-backtick", "The character is `", []),
        ("quoted-end", "Turns end with `<|im_end|>` here.", [LIMA]),
        ("sure-later", "Answer with this:", []),
        ("sure-after-thought", "", []),
        ("sure-empty-forwarded", "", []),
        ("sure-later-forwarded", "Answer with this:", []),
        ("sure-after-thought-forwarded", "", []),
    ],
)
def test_a_sure_stop_never_leads_to_a_call(gateway, model, content, calls):
    result = both_ways(gateway, model, tools=TOOLS)
    assert (result["content"].strip(), result["calls"]) == (content, calls)
    assert result["finish"] == ("tool_calls" if calls else "stop")


def test_a_stop_that_was_left_alone_is_not_counted_as_a_recovery(gateway):
    for model in ("sure-colon", "sure-empty", "unsure-colon"):
        gateway.chat(model, tools=TOOLS)
    wait_until(lambda: gateway.metric("recoveries_total", model="unsure-colon", kind="colon"))
    assert gateway.metric("recoveries_total", model="sure-colon") == 0
    assert gateway.metric("recoveries_total", model="sure-empty") == 0


@pytest.mark.parametrize("suffix", ["", "-forwarded"])
def test_data_that_repeats_is_whole(gateway, suffix):
    assert summary(gateway.chat(f"rows{suffix}", tools=TOOLS))["calls"] == [
        ["edit", {"text": ROWS}]
    ]
    assert json.loads(summary(gateway.chat(f"zeros{suffix}"))["content"]) == {"grid": [0] * 3000}
    nine = summary(gateway.chat(f"nine{suffix}", tools=TOOLS))
    assert nine["calls"] == [*[LIMA] * 8, ["clock", {}]]


@pytest.mark.parametrize("suffix", ["", "-forwarded"])
def test_a_loop_is_an_error_that_says_so_and_loses_nothing(gateway, suffix):
    response = gateway.chat(f"text-loop{suffix}")
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (422, "loop")
    assert 65536 < len(error["text"]) < 67000

    *chunks, last = sse(gateway.chat(f"call-loop{suffix}", tools=TOOLS, stream=True).text)
    calls = (
        call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())
    )
    assert sum("id" in call for call in calls) == 65
    assert "same call" in last["error"]["message"]


def test_a_preset_can_allow_a_loop(gateway):
    assert len(summary(gateway.chat("allowed-loop", max_tokens=800))["content"]) > 70000


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_thought_may_quote_the_opener_on_its_own_line(gateway, choice):
    result = both_ways(gateway, "quoted-opener", tools=TOOLS, tool_choice=choice, max_tokens=200)
    assert result["reasoning"] == "Calls begin with\n<tool_call>\n(on its line)."
    assert result["calls"] == [LIMA]


def test_an_answer_may_quote_the_opener_on_its_own_line(gateway):
    result = both_ways(gateway, "opener-in-answer", tools=TOOLS, max_tokens=200)
    assert (result["content"], result["calls"]) == (MODELS["opener-in-answer"][0], [])


def test_a_value_may_hold_the_tag_of_the_next_argument(gateway):
    assert both_ways(gateway, "quoted-key", tools=[WRITE])["calls"] == [["write", QUOTING]]


def test_a_model_that_will_only_call_leaves_that_as_its_answer(gateway):
    fields = {"tools": TOOLS, "tool_choice": "none", "think": True, "max_tokens": 300}
    result = both_ways(gateway, "unwanted", **fields)
    assert (result["reasoning"], result["calls"]) == ("I need the weather.", [])
    assert result["content"] == xml("deepseek-v3.2", *LIMA)


@pytest.mark.parametrize("suffix", ["", "-forwarded"])
def test_an_object_with_no_listed_properties_may_have_any(gateway, suffix):
    calls = summary(gateway.chat(f"free-form{suffix}", tools=[FREE_FORM], max_tokens=99))["calls"]
    assert calls == [["save", {"data": {"a": [1]}}]]


def test_the_grammar_changes_no_date_or_number(gateway):
    properties = {
        "day": {"type": "string", "format": "date"},
        "n": {"type": "integer", "minimum": 0},
        "p": {"type": "number", "minimum": 0, "maximum": 1},
    }
    schema = {"type": "object", "properties": properties}
    assert summary(gateway.chat("exact", json_schema=schema, max_tokens=99))["content"] == EXACT


@pytest.mark.parametrize("model", ["thinker", "thinker-forwarded"])
@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_are_those_of_the_answer(gateway, model, stream):
    response = gateway.chat(model, logprobs=True, stream=stream, reasoning_format="hidden")
    chunks = sse(response.text) if stream else [response.json()]
    parts = (chunk["choices"][0].get("logprobs") or {"content": []} for chunk in chunks)
    spelled = "".join(token["token"] for part in parts for token in part["content"])
    assert spelled.strip() == "It is mild today."


def test_a_forwarded_template_does_not_eat_a_path(gateway):
    messages = [{"role": "system", "content": "The code is in src/thinking. /no_think"}, *HELLO]
    body = {"model": "echo-forwarded", "messages": messages}
    prompt = gateway.http.post("/apply-template", json=body).json()["prompt"]
    assert "src/¦thinking." in prompt and "Reasoning Mode: /no_think" in prompt
    assert both_ways(gateway, "echo-forwarded", messages=messages)["content"] == (
        "See src/thinking for it."
    )


def test_the_schema_is_shown_where_it_leaves_the_earlier_prompt_alone():
    schema = {"properties": {"price": {"type": "integer", "description": "In cents."}}}
    history = [{"role": "system", "content": "Be brief."}, *HELLO]
    history += [{"role": "assistant", "content": "Gone."}, {"role": "user", "content": "Zlast"}]
    for family in random.Random(0).sample(sorted(TEMPLATES.keys() - {"granite"}), 12):
        plain, shown = (
            prompt_for(family, history, **fields).text for fields in ({}, {"json_schema": schema})
        )
        before, after = shown.split("Zlast")
        assert before == plain.split("Zlast")[0] and "In cents." in after, family
