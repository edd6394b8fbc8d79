"""`engine = python`, as a client of the gateway sees it."""

import json

import pytest

from tests.support.cases import TOOLS, both_ways, load_cases, summary, trimmed
from tests.support.servers import CHAT, HELLO, GatewayServer, cpu_seconds, scripted, write_ini

# For each template, the case with the most to get wrong.
RANKED = sorted(
    load_cases("dialects"),
    key=lambda case: [case["id"].endswith(end) for end in ("indent", "types")],
)
CASES = list({case["template"]: case for case in RANKED if not case.get("parser_only")}.values())


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, smol_gguf):
    folder = tmp_path_factory.mktemp("engine")
    models = {
        case["id"]: scripted(folder, case["id"], case["reply"], case["template"]) for case in CASES
    }
    models["early"] = scripted(folder, "early", "The tag is {EOS}odd.\n</think>\n\nAll done.")
    models["smol"] = smol_gguf
    sections = {name: {"model": path, "engine": "python"} for name, path in models.items()}
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_family(gateway, case):
    result = both_ways(gateway, case["id"], **{"tools": TOOLS, "max_tokens": 400} | case["request"])
    assert trimmed(result, case["expect"]) == case["expect"]


def test_an_early_end_is_recovered(gateway):
    expected = {"reasoning": "The tag is odd.", "content": "All done."}
    assert trimmed(both_ways(gateway, "early"), expected) == expected


def test_a_prompt_that_is_too_long(gateway):
    response = gateway.chat("early", [user("word " * 2000)])
    assert (response.status_code, response.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


def test_a_template_of_no_known_family_chats(gateway):
    assert (
        "Paris"
        in summary(gateway.chat("smol", [user("What is the capital of France?")], max_tokens=12))[
            "content"
        ]
    )
    assert any("llama-gateway-engine" in " ".join(worker.cmdline()) for worker in gateway.workers())
    assert gateway.chat("smol", tools=TOOLS, max_tokens=1).status_code == 200


def test_a_follow_up_reuses_the_prompt(gateway):
    history = [user("Name a colour. " * 20)]
    first = gateway.chat("smol", history, max_tokens=4).json()
    second = gateway.chat(
        "smol", [*history, first["choices"][0]["message"], user("Again.")], max_tokens=1
    ).json()
    assert (
        second["usage"]["prompt_tokens_details"]["cached_tokens"]
        >= first["usage"]["prompt_tokens"] - 1
    )


def test_a_schema(gateway):
    schema = {"type": "object", "properties": {"big": {"type": "boolean"}}, "required": ["big"]}
    wanted = {
        "type": "json_schema",
        "json_schema": {"name": "size", "schema": schema | {"additionalProperties": False}},
    }
    result = summary(
        gateway.chat("smol", [user("Is Paris big?")], response_format=wanted, max_tokens=40)
    )
    assert json.loads(result["content"]) in ({"big": True}, {"big": False})


def test_a_client_that_leaves_frees_the_engine(gateway):
    endless = {"model": "smol", "messages": HELLO, "stream": True, "ignore_eos": True}
    with gateway.http.stream("POST", CHAT, json=endless) as response:
        for _ in zip(range(6), response.iter_lines(), strict=False):
            pass
    workers = gateway.workers()
    began = sum(map(cpu_seconds, workers))
    assert gateway.chat("smol", max_tokens=1).status_code == 200
    assert sum(map(cpu_seconds, workers)) - began < 5
