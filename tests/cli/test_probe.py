"""`probe`, and the count of calls that were not read, on real workers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.cli.probe.diagnosis import error_in
from gateway.cli.probe.results import Reply
from tests.support.cases import TOOLS, both_ways
from tests.support.openai_server import OpenAIServer, delta
from tests.support.ports import free_port
from tests.support.servers import (
    CHAT,
    HELLO,
    GatewayServer,
    llama_server,
    scripted,
    wait_until,
    write_ini,
)
from tests.support.streams import Meddler

pytestmark = pytest.mark.slow

HERMES = "Qwen-Qwen2.5-7B-Instruct"
KEY = "an-ordinary-key"


def call(name, tag="tool_call", **arguments):
    return f"<{tag}>\n{json.dumps({'name': name, 'arguments': arguments})}\n</{tag}>"


PARIS, TOKYO = (call("get_weather", city=city) for city in ("Paris, France", "Tokyo"))
WRONG_TAG = call("get_weather", "function_call", city="Paris")
UNREAD = "I will look.\x1b[2J\n" + call("weather", "function_call", city="Oslo")
OLD = "        result += item"
# The reply to the first of these that is in the prompt.
BEHAVES = {
    "capital of France": "That would be PARIS.",
    "17 + 25?<|im_end|>\n<|im_start|>assistant\n<think>": "42",
    "17 + 25": "<think>\nSeven and five carry one.\n</think>\n\nForty-two.",
    "degrees Celsius": "It is 23°C.",
    "Tokyo": f"{PARIS}\n{TOKYO}",
    "weather in Paris": PARIS,
    "sum.py": call(
        "edit_file", path="sum.py", old_text=OLD, new_text=f"{OLD}\n        print(result)"
    ),
    "Eiffel": '{"city": "Paris", "country": "France"}',
    "tulip": "Tulip.",
    "": "14 books.",
}


class Prompter:
    """A scripted model has one reply. This has a real worker say another, by a grammar."""

    def __init__(self, real):
        self.http, self._real, self.replies = self, real, BEHAVES

    def request(self, method, path, content):
        if path == "/completion" and isinstance((body := json.loads(content))["prompt"], str):
            reply = next(text for cue, text in self.replies.items() if cue in body["prompt"])
            grammar = f"root ::= {json.dumps(reply, ensure_ascii=False)}"
            forced = {"grammar": grammar, "grammar_lazy": False, "grammar_triggers": []}
            content = json.dumps(body | forced)
        return self._real.http.request(method, path, content=content)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    unread = scripted(folder, "unread", UNREAD, HERMES)
    broken = folder / "broken.gguf"
    broken.write_bytes(unread.read_bytes()[:-4000])
    with llama_server(scripted(folder, "any", "Hello there.", "Qwen-Qwen3-0.6B")) as real:
        prompter = Prompter(real)
        with Meddler(prompter) as prompted, OpenAIServer([{"id": "m"}]) as hosted:
            sections = {
                "org/good": {"url": prompted.url},
                "uncached": {"url": prompted.url, "cache-prompt": "false", "markers": "raw"},
                "wrong-tag": {"model": scripted(folder, "tag", WRONG_TAG, HERMES)},
                "unread": {"model": unread},
                "unchecked": {"model": unread, "validate": "false"},
                "forwarded": {"model": unread, "dialect": "worker"},
                "broken": {"model": broken, "fallback": "unread"},
                "hosted": {"url": hosted.url},
            }
            env = {"LLAMA_GATEWAY_API_KEY": KEY, "LLAMA_GATEWAY_ADMIN_KEY": "the-admin-key"}
            with GatewayServer(write_ini(folder, sections), env=env) as gateway:
                gateway.http.headers["Authorization"] = f"Bearer {KEY}"
                yield SimpleNamespace(gateway=gateway, prompter=prompter, hosted=hosted)


@pytest.fixture
def stack(running):
    running.prompter.replies = BEHAVES
    return running


def probe(stack, model, *flags, admin_key=None):
    words = ["probe", model, "--url", stack.gateway.url, *flags]
    env = {"LLAMA_GATEWAY_API_KEY": KEY, "LLAMA_GATEWAY_ADMIN_KEY": admin_key}
    return CliRunner().invoke(main, words, env=env, catch_exceptions=False)


def checks(stack, model):
    result = probe(stack, model, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["passed"] else 1)
    assert KEY not in result.output and f"{Path.home()}/" not in result.output
    return {check["name"]: check for check in report["checks"]}


def instead(stack, replies):
    stack.prompter.replies = replies | {k: v for k, v in BEHAVES.items() if k not in replies}


def test_a_model_that_behaves_passes(stack):
    result = probe(stack, "org/good")
    assert result.exit_code == 0, result.output
    assert "10 passed, 0 failed, 0 skipped." in result.output and "dialect qwen3" in result.output


def test_the_report_names_versions_and_speeds(stack):
    report = json.loads(probe(stack, "wrong-tag", "--json").stdout)
    assert (report["dialect"], report["file"]) == ("hermes", "tag.gguf")
    assert report["build"] and all(report["versions"].values())
    assert all(check["output_per_second"] for check in report["checks"][:3])


def test_a_call_in_a_wrong_tag_fails_though_it_was_repaired(stack):
    result = probe(stack, "wrong-tag")
    assert result.exit_code == 1
    failure = result.output.partition("\ncall: ")[2].partition("\n\n")[0]
    assert "| <function_call>" in failure and "repair" in failure and "`dialect" in failure


def test_a_call_that_was_not_read_is_shown_as_text(stack):
    result = probe(stack, "forwarded")
    assert result.exit_code == 1 and "\ncall: It wrote a call that was not read." in result.output
    assert "| <function_call>" in result.output and "| I will look.\\x1b[2J" in result.output


def test_other_habits_are_no_failures(stack):
    one_at_a_time = {"clear": TOKYO, "Tokyo": PARIS}
    instead(stack, {"degrees Celsius": "Twenty-three.", "17 + 25": "42"} | one_at_a_time)
    found = checks(stack, "org/good")
    assert {name for name, check in found.items() if check["status"] != "pass"} == {"thinking on"}
    assert found["thinking on"]["status"] == "skip"
    assert "each turn" in found["parallel calls"]["detail"]


def test_a_thought_that_lands_in_the_answer_fails(stack):
    instead(stack, {"17 + 25": "Let me add.\n</think>\n\n42"})
    found = checks(stack, "org/good")["thinking off"]
    assert (found["status"], found["key"]) == ("fail", "reasoning") and "</think>" in found["raw"]


def test_each_failure_gets_its_cause_and_key(stack):
    flush_left = call("edit_file", path="sum.py", old_text=OLD, new_text=f"{OLD}\nprint(result)")
    instead(
        stack,
        {
            "capital of France": "Lyon.",
            "17 + 25": "[THINK]Hm.[/THINK]42",
            "Tokyo": "I cannot know.",
            "weather in Paris": '[TOOL_CALLS]get_weather[ARGS]{"city": "Paris"}',
            "sum.py": flush_left,
            "tulip": "Rose.",
        },
    )
    found = checks(stack, "uncached")
    assert {name: (c["cause"], c["key"]) for name, c in found.items() if "cause" in c} == {
        "answer": ("model", "model"),
        "thinking off": ("dialect", "dialect"),
        "thinking on": ("dialect", "dialect"),
        "call": ("dialect", "dialect"),
        "parallel calls": ("model", "model"),
        "indented edit": ("model", "model"),
        "marker text": ("preset", "markers"),
        "prompt cache": ("preset", "cache-prompt"),
    }
    assert "`dialect = mistral`" in found["call"]["change"]


def test_another_server_needs_no_raw_reply_and_no_cache(stack):
    said = [delta(reasoning_content="Hm."), delta(content="Paris."), delta("stop")]
    stack.hosted.answer = lambda body: said
    found = checks(stack, "hosted")
    statuses = [found[name]["status"] for name in ("answer", "thinking off", "prompt cache")]
    assert statuses == ["pass", "skip", "skip"]
    assert found["call"]["raw"] is None and found["call"]["replies"][0]["content"] == "Paris."


def test_a_fallback_does_not_answer_for_the_model(stack):
    first, *others = checks(stack, "broken").values()
    assert first["status"] == "fail" and "fallback unread" in first["replies"][0]["error"]
    assert {check["status"] for check in others} == {"skip"}


def test_a_wrong_name_and_a_missing_gateway_are_explained(stack):
    assert "Did you mean unread" in probe(stack, "unraed").output
    env = {"LLAMA_GATEWAY_PORT": str(free_port()), "LLAMA_GATEWAY_URL": None}
    result = CliRunner().invoke(main, ["probe", "m"], env=env)
    assert result.exit_code == 1 and "llama-gateway serve" in result.output


@pytest.mark.parametrize("model", ["unread", "unchecked", "forwarded"])
def test_an_unread_call_is_counted_and_logged_and_left_as_it_is(stack, model):
    gateway = stack.gateway

    def counted():
        return gateway.metric("repairs_total", model=model, kind="unread_call")

    before = counted()
    both_ways(gateway, model)
    both_ways(gateway, model, tools=TOOLS, tool_choice="none")
    assert both_ways(gateway, model, tools=TOOLS)["content"] == UNREAD
    assert wait_until(lambda: counted() >= before + 2) and counted() == before + 2
    log = gateway.log.read_text()
    assert '"unread_call":1' in log and "Oslo" not in log
    assert log.count("llama-gateway probe unread") == 1


def test_a_failed_load_is_not_blamed_on_words_in_its_log():
    reply = Reply(
        {}, error="Cannot load 'm': failed to create llama_context, with this chat template"
    )
    assert "did not load" in error_in(reply).advice.why


def test_an_admin_is_told_the_lines_that_made_a_check_pass(stack):
    instead(stack, {"rose <|im_end|> tulip": "Rose.", "Eiffel": '{"city": "Rome", "country": "?"}'})
    failures = probe(stack, "uncached", admin_key="the-admin-key").output.split("\n\n")[1:-1]
    schema, marker, cache = failures
    assert marker.endswith("in the model's preset:\n    markers = mask")
    assert cache.endswith("in the model's preset:\n    cache-prompt = true")
    assert "also fails with each of: schema-in-prompt = false; dialect = worker; " in schema
    assert "Likely cause: the model." in schema


@pytest.mark.parametrize(
    ("key", "lines", "status"),
    [
        (KEY, {"markers": "raw"}, 403),
        ("the-admin-key", {"markers": "raw"}, 200),
        ("the-admin-key", {"markers": "mask"}, 409),
        ("the-admin-key", {"markers": "odd"}, 400),
        ("the-admin-key", {"system-prompt-file": "a.txt"}, 400),
        ("the-admin-key", ["markers"], 400),
    ],
)
def test_only_an_admin_tries_settings_and_only_some(stack, key, lines, status):
    body = {"model": "unread", "messages": HELLO, "try_preset": lines}
    response = stack.gateway.http.post(CHAT, json=body, headers={"Authorization": f"Bearer {key}"})
    assert response.status_code == status
