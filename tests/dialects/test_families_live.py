"""Each family through a real llama-server, started and attached."""

import json

import pytest

from tests.support.cases import TOOLS, both_ways, load_cases, summary, trimmed
from tests.support.dialects import TEMPLATES
from tests.support.servers import HELLO, GatewayServer, free_port, llama_server, scripted, write_ini

pytestmark = pytest.mark.slow

# For each template, the case with the most to get wrong.
RANKED = sorted(
    load_cases("dialects"),
    key=lambda case: [case["id"].endswith(end) for end in ("indent", "types")],
)
CASES = list({case["template"]: case for case in RANKED if not case.get("parser_only")}.values())
DRAFTS = [
    case
    for case in load_cases("dialects")
    if case["id"].endswith(("in-thought", "after-call", "scope", "fence", "-off"))
]

CALL = {
    "id": "abcdefgh1",
    "type": "function",
    "function": {"name": "weather", "arguments": json.dumps({"city": "Oslo"})},
}
SYSTEM = {"role": "system", "content": "Be brief."}
HISTORIES = {
    "plain": {"messages": [SYSTEM, *HELLO]},
    "turns": {
        "messages": [
            *HELLO,
            {"role": "assistant", "content": "Where?"},
            {"role": "user", "content": "Home."},
        ]
    },
    "tools": {
        "tools": TOOLS,
        "messages": [
            SYSTEM,
            *HELLO,
            {
                "role": "assistant",
                "content": "",
                "reasoning_content": "Look it up.",
                "tool_calls": [CALL],
            },
            {"role": "tool", "tool_call_id": "abcdefgh1", "name": "weather", "content": "Mild."},
        ],
    },
}

# What build 9222 loses: reasoning that the template reads from `thinking`, and a call that it
# reads from the text.
# Nemo's template drops the system prompt after a tool result.
ADDED = dict.fromkeys(("lfm2", "lfm2.5"), "<think>Look it up.</think>")
ADDED["mistral-nemo"] = "Be brief.\n\n"
ADDED["granite3"] = '<|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}]'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("families")


@pytest.fixture(scope="module")
def ports():
    return {name: free_port() for name in [*TEMPLATES, *(case["id"] for case in CASES)]}


@pytest.fixture(scope="module")
def gateway(folder, ports):
    sections = {
        c["id"]: {"model": scripted(folder, c["id"], c["reply"], c["template"])}
        for c in CASES + DRAFTS
    }
    sections |= {f"far-{name}": {"url": f"http://127.0.0.1:{port}"} for name, port in ports.items()}
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


def check(gateway, model, case):
    result = both_ways(gateway, model, **{"tools": TOOLS, "max_tokens": 400} | case["request"])
    assert trimmed(result, case["expect"]) == case["expect"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_started_and_attached(gateway, folder, ports, case):
    check(gateway, case["id"], case)
    flags = ("--no-jinja", "--chat-template", "chatml")
    with llama_server(folder / f"{case['id']}.gguf", *flags, port=ports[case["id"]]):
        check(gateway, f"far-{case['id']}", case)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["expect"]["calls"]], ids=lambda case: case["id"]
)
def test_a_required_call_fits_the_grammar(gateway, case):
    choice = {"type": "function", "function": {"name": case["expect"]["calls"][0][0]}}
    result = summary(
        gateway.chat(case["id"], tools=TOOLS, tool_choice=choice, max_tokens=400, **case["request"])
    )
    assert trimmed(result, case["expect"]) == case["expect"]


@pytest.mark.parametrize("case", DRAFTS, ids=lambda case: case["id"])
def test_the_grammar_allows_drafts_and_text_after_a_call(gateway, case):
    check(gateway, case["id"], case)


WITHOUT_TOOLS = ("deepseek-r1", "deepseek-v3.1", "smollm3")
"""These families' templates in llama.cpp's collection have no place for tools, so we add them."""


@pytest.mark.parametrize("family", sorted(TEMPLATES.keys() - {"hy3"}))
def test_prompts_equal_llama_servers(gateway, folder, ports, family):
    model = scripted(folder, family, "Hello there.", TEMPLATES[family])
    # Newer builds keep earlier thoughts by default, where we leave that to the template.
    with llama_server(
        model, env={"LLAMA_ARG_REASONING_PRESERVE": "0"}, port=ports[family]
    ) as server:
        for name, history in HISTORIES.items():
            request = history | {
                "model": f"far-{family}",
                "chat_template_kwargs": {"enable_thinking": True},
            }
            ours = gateway.http.post("/apply-template", json=request).json()
            # llama-server does not turn the switch into each template's own kwarg.
            theirs = server.http.post(
                "/apply-template", json=request | {"chat_template_kwargs": ours["kwargs"]}
            ).json()
            extra = ADDED.get(family, "") if name == "tools" else ""
            assert ours["dialect"] == family
            if name == "tools" and family in WITHOUT_TOOLS:
                assert "properties" in ours["prompt"] and "properties" not in theirs["prompt"]
                continue
            assert extra in ours["prompt"]
            assert theirs["prompt"] in (ours["prompt"], ours["prompt"].replace(extra, "")), name
