"""vLLM's constraints hold in every API, on a real worker."""

import json

import openai
import pytest

from tests.support.cases import TOOLS
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, sse, write_ini

SCHEMA = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"]}
ROUTES = {
    CHAT: ({"messages": HELLO}, lambda it: it["choices"][0]["message"]["content"]),
    "/v1/responses": ({"input": HELLO}, lambda it: it["output"][-1]["content"][0]["text"]),
    "/v1/messages": ({"messages": HELLO}, lambda it: it["content"][-1]["text"]),
    "/api/chat": ({"messages": HELLO}, lambda it: it["message"]["content"]),
    "/api/generate": ({"prompt": "Go.", "raw": True}, lambda it: it["response"]),
    "/v1/completions": ({"prompt": "Go."}, lambda it: it["choices"][0]["text"]),
    "/completion": ({"prompt": "Go."}, lambda it: it["content"]),
}
# Left free, the model would say something else, so each answer is the constraint's doing.
CONSTRAINTS = [
    ({"guided_choice": ['5" nail']}, '5" nail'),
    ({"guided_regex": "x{3}北"}, "xxx北"),
    ({"guided_json": {"const": 7}}, "7"),
    ({"guided_json": '{"const": 7}'}, "7"),
    ({"guided_grammar": 'root ::= a_b\na_b ::= "x_y"'}, "x_y"),
    ({"structured_outputs": {"choice": ["yes"]}, "guided_choice": ["yes"]}, "yes"),
    ({"structured_outputs": {"regex": "(?P<a>ab){2}", "json": None}}, "abab"),
    ({"structured_outputs": {"json": {"const": 7}}}, "7"),
    ({"structured_outputs": {"grammar": 'root ::= "g"'}}, "g"),
]
THINKERS = {
    "qwen": ("Qwen3.5-4B", 'Is it "good"?\n</think>\n\npositive'),
    "opens": ("Qwen-Qwen3-0.6B", '<think>\nIs it "good"?\n</think>\n\npositive'),
    "harmony": (
        "openai-gpt-oss-120b",
        '<|channel|>analysis<|message|>Is it "good"?<|end|>'
        "<|start|>assistant<|channel|>final<|message|>positive",
    ),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("constraints")
    sections = {
        name: {"model": scripted(folder, name, reply, template)}
        for name, (template, reply) in THINKERS.items()
    }
    free = scripted(folder, "free", "Something else.\nMore.", "Qwen-Qwen2.5-7B-Instruct")
    sections["free"] = {"model": free, "temp": 0, "n-predict": 60}
    sections["forwarded"] = {"extends": "free", "dialect": "worker"}
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


def post(gateway, route, fields, model="free"):
    body = {"model": model, "stream": False} | ROUTES[route][0] | fields
    return gateway.http.post(route, json=body)


@pytest.mark.parametrize("route", ROUTES)
def test_each_constraint_holds_on_each_route(gateway, route):
    for fields, expected in CONSTRAINTS:
        answer = post(gateway, route, fields)
        assert answer.status_code == 200, answer.text
        text = ROUTES[route][1](answer.json())
        assert (text.strip() if expected == "7" else text) == expected


def test_a_forwarded_model_writes_bare_text_too(gateway):
    answer = post(gateway, CHAT, {"guided_choice": ["yes"]}, "forwarded").json()
    assert ROUTES[CHAT][1](answer) == "yes"


def test_a_completion_obeys_a_response_format(gateway):
    wanted = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    answer = post(gateway, "/v1/completions", {"response_format": wanted, "max_tokens": 400})
    assert json.loads(answer.json()["choices"][0]["text"]) == {"n": 7}


@pytest.mark.parametrize("model", THINKERS)
@pytest.mark.parametrize(
    "fields",
    [
        {"guided_choice": ["negative", "positive"]},
        {"guided_regex": "[a-z]+"},
        {"guided_regex": "[a-z]+", "tools": TOOLS[:1]},
    ],
)
def test_the_thought_stays_free(gateway, model, fields):
    message = gateway.chat(model, max_tokens=99, **fields).json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ('Is it "good"?', "positive")


def test_what_a_grammar_cannot_hold_is_validated(gateway):
    assert gateway.chat("qwen", guided_regex="(?i)POSITIVE").status_code == 200
    refused = gateway.chat("qwen", guided_regex=r"([a-z])\1")
    assert (refused.status_code, refused.json()["error"]["text"]) == (422, "positive")


@pytest.mark.parametrize("route", [CHAT, "/v1/completions"])
def test_a_match_may_end_in_the_stop_string(gateway, route):
    answer = post(gateway, route, {"guided_regex": r"\w+ \w+\.\n", "stop": ["\n"]})
    assert ROUTES[route][1](answer.json()) == "Something else."


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_regex": "(a"}, "invalid"),
        ({"guided_json": "{"}, "JSON object"),
        ({"guided_json": '{"not":' * 900 + "{}" + "}" * 900}, "nested"),
        ({"guided_grammar": '?start: "a"'}, "GBNF"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structural_tag"),
        ({"structured_outputs": {"choices": ["a"]}}, "choices"),
        ({"guided_regex": "a", "guided_choice": ["b"]}, "only one"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "only one"),
        ({"guided_regex": "a", "guided_grammar": 'root ::= "a"'}, "only one"),
        ({"guided_json": {"x-bare-text": 1}}, "x-bare-text"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(gateway, fields, words):
    for route in (CHAT, "/v1/completions"):
        refused = post(gateway, route, fields)
        assert refused.status_code == 400 and words in refused.text


def test_a_failed_responses_stream_raises_in_the_sdk(gateway):
    request = {"model": "qwen", "input": "Go.", "stream": True}
    broken = {"guided_regex": r"([a-z])\1"}
    with pytest.raises(openai.APIError, match="does not fit") as raised:
        list(gateway.openai().responses.create(**request, extra_body=broken))
    assert raised.value.code == "schema_violation"
    events = sse(gateway.http.post("/v1/responses", json=request | broken).text)
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
