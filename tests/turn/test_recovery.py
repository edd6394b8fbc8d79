"""Turns that end too early are continued."""

import pytest

from tests.support.cases import TOOLS, both_ways, load_cases
from tests.support.servers import CHAT, GatewayServer, scripted, wait_until, write_ini

CALL = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nSan {EOS}Remo\n"
    "</parameter>\n</function>\n</tool_call>"
)
REPLIES = {
    "thought": "The tag is {EOS}odd.\n</think>\n\nAll done.",
    "start": "{EOS}Hm.\n</think>\n\nAll done.",
    "empty": "Hm, well.\n</think>\n\n{EOS}All done.",
    "call": f"Hm.\n</think>\n\n{CALL}",
    "sentence": "Hm.\n</think>\n\nThe file has{EOS} a tag. Done.{EOS} And more.",
    "normal": "Hm.\n</think>\n\nAll done.",
    "stubborn": "Only a thought.",
    "json": 'The tag is {EOS}odd.\n</think>\n\n{"ok": true}',
}
REPORTS = [case for case in load_cases("reports") if case["route"] == CHAT]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recovery")
    sections = {name: {"model": scripted(folder, name, reply)} for name, reply in REPLIES.items()}
    sections |= {
        f"{name}-forwarded": sections[name] | {"dialect": "worker"} for name in ("thought", "start")
    }
    sections |= {
        "off": sections["thought"] | {"recover": "off"},
        "sentences": sections["sentence"] | {"recover": "sentences"},
    }
    sections |= {
        case["id"]: {"model": scripted(folder, case["id"], case["reply"], case["template"])}
        for case in REPORTS
    }
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "reasoning", "content", "tries"),
    [
        ("thought", "The tag is odd.", "All done.", 1),
        ("start", "Hm.", "All done.", 1),
        ("empty", "Hm, well.", "All done.", 1),
        ("thought-forwarded", "The tag is odd.", "All done.", 1),
        ("start-forwarded", "Hm.", "All done.", 1),
        ("sentence", "Hm.", "The file has", 0),
        ("sentences", "Hm.", "The file has a tag. Done.", 1),
        ("normal", "Hm.", "All done.", 0),
        ("stubborn", "Only a thought.", "", 2),
        ("off", "The tag is", "", 0),
    ],
)
def test_an_early_end(gateway, model, reasoning, content, tries):
    result = both_ways(gateway, model)
    assert (result["reasoning"].strip(), result["content"], result["finish"]) == (
        reasoning,
        content,
        "stop",
    )
    wait_until(lambda: gateway.metric("recoveries_total", model=model) == 2 * tries)


def test_an_end_inside_a_call(gateway):
    assert both_ways(gateway, "call", tools=TOOLS)["calls"] == [["weather", {"city": "San Remo"}]]
    # With no grammar to forbid it, the model really does stop there.
    both_ways(gateway, "call", tools=TOOLS, tool_choice="none")
    wait_until(lambda: gateway.metric("recoveries_total", model="call", kind="call") >= 2)


def test_an_end_inside_the_thought_before_json(gateway):
    result = both_ways(gateway, "json", response_format={"type": "json_object"})
    assert (result["reasoning"], result["content"]) == ("The tag is odd.", '{"ok": true}')


def test_tries_stay_within_max_tokens_and_are_summed(gateway):
    answer = gateway.chat("thought", max_tokens=4).json()
    assert (answer["usage"]["completion_tokens"], answer["choices"][0]["finish_reason"]) == (
        4,
        "length",
    )


@pytest.mark.parametrize("case", REPORTS, ids=lambda case: case["id"])
def test_report(gateway, case):
    request, expect = case["request"] | {"model": case["id"]}, case["expect"]
    response = gateway.http.post(CHAT, json=request)
    assert response.status_code == expect["status"] and all(
        text in response.text for text in expect["body_has"]
    )
    prompt = gateway.http.post("/apply-template", json=request).json()["prompt"]
    assert prompt.endswith(expect.get("prompt_ends", "")) and all(
        text in prompt for text in expect["prompt_has"]
    )
