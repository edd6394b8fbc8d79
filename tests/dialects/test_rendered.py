"""What the rendered dialect keeps from forwarding, and what it adds."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import lab
from tests.support.cases import TOOLS, both_ways, summary
from tests.support.servers import GATEWAY, HELLO, GatewayServer, scripted, sse, write_ini

CALL = (
    "<tool_call>\n<function=edit>\n<parameter=text>\none two three four\n</parameter>\n"
    "</function>\n</tool_call>"
)
LOOP = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
BOMB = (
    "{% set ns = namespace(s='xx') %}"
    "{% for a in range(99) %}{% set ns.s = ns.s + ns.s %}{% endfor %}"
)
MISTRAL = ("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]")


@pytest.fixture(scope="module")
def preset(tmp_path_factory, smol_gguf):
    folder = tmp_path_factory.mktemp("rendered")
    qwen = lab.templates_dir() / "Qwen-Qwen2.5-7B-Instruct.jinja"
    talker = scripted(folder, "talker", "First STOP this.\n</think>\n\nIt is mild STOP today.")
    caller = scripted(folder, "caller", f"Hm.\n</think>\n\n{CALL}")
    control = '[THINK]Look.[/THINK][TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'
    rogue = '<tool_call>\n{"name": "launch", "arguments": {}}\n</tool_call>'
    risky = (
        lab.template("Qwen3.5-4B")
        + f"{{% if spin %}}{LOOP}{{% endif %}}{{% if bomb %}}{BOMB}{{% endif %}}"
    )
    sections = {
        "talker": {"model": talker},
        "quiet": {"model": talker, "reasoning-format": "hidden"},
        "caller": {"model": caller},
        "live": {"model": caller, "stream-arguments": "true"},
        "smol": {"model": smol_gguf, "chat-template-file": qwen},
        "smol-forwarded": {"model": smol_gguf, "chat-template-file": qwen, "dialect": "worker"},
        "control": {
            "model": scripted(
                folder,
                "control",
                control,
                "mistralai-Ministral-3-14B-Reasoning-2512",
                sampled=MISTRAL,
            )
        },
        "rogue": {"model": scripted(folder, "rogue", rogue, "Qwen-Qwen2.5-7B-Instruct")},
        "unknown": {"model": scripted(folder, "unknown", "Hello there.", "google-gemma-2-2b-it")},
        "risky": {"model": scripted(folder, "risky", "Hello there.", risky)},
    }
    return write_ini(folder, sections)


@pytest.fixture(scope="module")
def gateway(preset):
    with GatewayServer(preset, "--models-max", "0") as server:
        yield server


def test_models_name_their_dialect_before_they_load(gateway):
    dialects = {name: model["dialect"] for name, model in gateway.models().items()}
    assert [dialects[name] for name in ("talker", "smol", "smol-forwarded", "unknown")] == [
        "qwen3.5",
        "hermes",
        "worker",
        "worker",
    ]
    assert both_ways(gateway, "unknown")["content"] == "Hello there."


def test_both_dialects_give_the_same_tokens(gateway):
    messages = [{"role": "user", "content": "Name three rivers."}]
    answers = [
        gateway.chat(name, messages, max_tokens=16, logprobs=True, cache_prompt=False).json()
        for name in ("smol", "smol-forwarded")
    ]
    ours, theirs = (
        [token["id"] for token in answer["choices"][0]["logprobs"]["content"] if token["token"]]
        for answer in answers
    )
    assert ours == theirs and len(ours) > 5
    assert answers[0]["usage"] == answers[1]["usage"]


def test_control_tokens_reach_the_parser(gateway):
    result = both_ways(gateway, "control", tools=TOOLS)
    assert (result["reasoning"], result["content"], result["calls"]) == (
        "Look.",
        "",
        [["weather", {"city": "Oslo"}]],
    )


def test_the_grammar_holds_a_call_to_the_offered_tools(gateway):
    calls = both_ways(gateway, "rogue", tools=TOOLS[3:], max_tokens=80)["calls"]
    assert calls and {name for name, _ in calls} == {"clock"}


def test_tool_choice(gateway):
    named = {"type": "function", "function": {"name": "clock"}}
    result = both_ways(gateway, "talker", tools=TOOLS, tool_choice=named, max_tokens=200)
    assert (result["calls"], result["finish"], result["reasoning"]) == (
        [["clock", {}]],
        "tool_calls",
        "First STOP this.",
    )
    assert both_ways(gateway, "caller", tools=TOOLS, tool_choice="none")["calls"] == []
    assert gateway.metric("repairs_total", model="caller", kind="call_not_allowed") >= 2
    assert "call_not_allowed" in gateway.log.read_text()


def test_a_stop_string_ends_the_answer_and_not_the_thought(gateway):
    result = both_ways(gateway, "talker", stop=["STOP"])
    assert result == {
        "reasoning": "First STOP this.",
        "content": "It is mild ",
        "calls": [],
        "finish": "stop",
    }


def test_a_budget_ends_the_thought_and_still_gives_an_answer(gateway):
    answer = gateway.chat("talker", reasoning={"max_tokens": 2}).json()
    assert answer["choices"][0]["message"]["reasoning_content"] == "First ST"
    assert answer["choices"][0]["message"]["content"].endswith("today.")
    assert answer["usage"]["completion_tokens_details"]["reasoning_tokens"] == 2


def test_reasoning_goes_where_it_is_asked_to(gateway):
    def message(model, **fields):
        return gateway.chat(model, **fields).json()["choices"][0]["message"]

    assert message("quiet") == {"role": "assistant", "content": "It is mild STOP today."}
    assert message("quiet", reasoning_format="reasoning")["reasoning"] == "First STOP this."
    inline = both_ways(gateway, "talker", reasoning_format="inline")["content"]
    assert inline == "<think>\nFirst STOP this.\n</think>\n\nIt is mild STOP today."


def test_a_call_is_sent_whole_unless_the_preset_streams_it(gateway):
    def pieces(model):
        response = gateway.chat(model, tools=TOOLS, stream=True)
        assert summary(response)["calls"] == [["edit", {"text": "one two three four"}]]
        return sum("tool_calls" in chunk["choices"][0]["delta"] for chunk in sse(response.text))

    assert pieces("caller") == 2 and pieces("live") > 5


def test_a_prefill_is_continued(gateway):
    messages = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "It is the city of"},
    ]
    assert both_ways(gateway, "smol", messages=messages, max_tokens=2)["content"].startswith(
        " Paris"
    )


@pytest.mark.parametrize("fault", [pytest.param("spin", marks=pytest.mark.slow), "bomb"])
def test_a_runaway_template_fails_alone(gateway, fault):
    assert gateway.chat("talker").status_code == gateway.chat("risky").status_code == 200
    with ThreadPoolExecutor() as threads:
        runaway = threads.submit(gateway.chat, "risky", chat_template_kwargs={fault: True})
        assert gateway.chat("talker").status_code == gateway.chat("risky").status_code == 200
        assert fault == "bomb" or not runaway.done()
        assert runaway.result().json()["error"]["code"] == "template_error"


def test_render_shows_what_the_route_shows(gateway, preset):
    request = {"model": "talker", "messages": HELLO, "think": False}
    argv = [GATEWAY, "render", "talker", "--models-preset", preset]
    shown = subprocess.run(
        argv, input=json.dumps(request), capture_output=True, text=True, check=True
    )
    assert shown.stdout == gateway.http.post("/apply-template", json=request).json()["prompt"]
    assert "enable_thinking = false (from the request thinking)" in shown.stderr
