"""No clean finish with output that breaks a schema."""

import json
from enum import StrEnum

import jsonschema
import pydantic
import pytest

from tests.support import lab
from tests.support.cases import both_ways, function, load_cases, summary
from tests.support.servers import GatewayServer, scripted, sse, wait_until, write_ini

# No grammar can hold this, so only validation does.
DIFFERENT = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
TWINS = (
    "<tool_call>\n<function=pick>\n<parameter=ids>\n[17, 17]\n"
    "</parameter>\n</function>\n</tool_call>"
)
SHORT_JSON = {
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "max_tokens": 600,
    "think": False,
}
SHORT_JSON["logit_bias"] = [[ord(c), 3.0] for c in '"]},'] + [
    [byte, -8.0] for byte in (92, *range(127, 257))
]


class Tag(StrEnum):
    ALGEBRA = "algebra"
    GEOMETRY = "geometry"


class Problem(pydantic.BaseModel):
    tags: list[Tag]


def answer_as(schema):
    return {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("structured")
    anything = scripted(folder, "any", "No JSON here.")
    twins = scripted(folder, "twins", 'Hm.\n</think>\n\n{"ids": [17, 17]}')
    sections = {
        "any": {"model": anything},
        "any-forwarded": {"model": anything, "dialect": "worker"},
        "twins": {"model": twins},
        "unchecked": {"model": twins, "validate": "false"},
        "caller": {"model": scripted(folder, "caller", f"Hm.\n</think>\n\n{TWINS}")},
    }
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "effort"), [(lab.OLD_BUILD, "none"), (lab.NEW_BUILD, "none"), (lab.NEW_BUILD, "low")]
)
def test_the_sdk_parses_a_list_of_enums_from_a_real_model(tmp_path, smol_gguf, build, effort):
    """pydantic puts the enum behind a `$ref`, which the old build mishandles by itself."""
    keys = {"model": smol_gguf, "chat-template-file": lab.templates_dir() / "Qwen3.5-4B.jinja"}
    messages = [{"role": "user", "content": "Tag this problem: solve x + 1 = 2."}]
    with GatewayServer(write_ini(tmp_path, {"smol": keys}), build=build) as gateway:
        answer = gateway.openai().chat.completions.parse(
            model="smol",
            messages=messages,
            response_format=Problem,
            reasoning_effort=effort,
            max_tokens=400,
            temperature=0,
            extra_body={"thinking_budget_tokens": 24},
        )
    assert isinstance(answer.choices[0].message.parsed, Problem)


@pytest.mark.parametrize("model", ["any", "any-forwarded"])
@pytest.mark.parametrize("case", load_cases("schemas"), ids=lambda case: case["id"])
def test_schema(gateway, model, case):
    results = [
        summary(
            gateway.chat(model, response_format=answer_as(case["schema"]), seed=s, **SHORT_JSON)
        )
        for s in (1, 2)
    ]
    finished = [json.loads(result["content"]) for result in results if result["finish"] == "stop"]
    validator = jsonschema.Draft202012Validator(
        case["schema"], format_checker=jsonschema.FormatChecker()
    )
    assert finished and all(map(validator.is_valid, finished))


def test_a_forwarded_tool_with_any_schema_leaves_the_worker_alive(gateway):
    tools = [
        {"function": {"name": f"t{i}", "parameters": case["schema"]}}
        for i, case in enumerate(load_cases("schemas"))
    ]
    for tool in tools:
        assert (
            both_ways(gateway, "any-forwarded", tools=[tool], think=False)["content"]
            == "No JSON here."
        )


def test_a_broken_answer_is_tried_again_and_then_an_error(gateway):
    wanted = answer_as({"type": "object", "properties": {"ids": DIFFERENT}})
    response = gateway.chat("twins", response_format=wanted)
    error = response.json()["error"]
    assert (response.status_code, error["path"], error["text"]) == (
        422,
        "$.ids",
        '{"ids": [17, 17]}',
    )
    wait_until(lambda: gateway.metric("schema_failures_total", model="twins") == 2)
    *chunks, last = sse(gateway.chat("twins", response_format=wanted, stream=True).text)
    assert last["error"]["code"] == "schema_violation" and not any(
        c["choices"][0]["finish_reason"] for c in chunks
    )
    assert both_ways(gateway, "unchecked", response_format=wanted)["reasoning"] == "Hm."


def test_only_a_strict_tools_bad_arguments_are_an_error(gateway):
    tool = function("pick", ["ids"], ids=DIFFERENT)
    assert both_ways(gateway, "caller", tools=[tool])["calls"] == [["pick", {"ids": [17, 17]}]]
    wait_until(
        lambda: gateway.metric("repairs_total", model="caller", kind="invalid_arguments") == 2
    )
    tool["function"]["strict"] = True
    assert gateway.chat("caller", tools=[tool]).status_code == 422
    streamed = gateway.chat("caller", tools=[tool], stream=True).text
    assert "schema_violation" in streamed and "tool_calls" not in streamed


def test_a_remote_reference_is_refused_unless_it_is_in_a_lenient_tool(gateway):
    remote = {"$ref": f"{gateway.url}/health"}
    assert (
        "never fetched"
        in gateway.chat("any", response_format=answer_as(remote)).json()["error"]["message"]
    )
    assert (
        both_ways(gateway, "caller", tools=[function("pick", ["ids"], ids=remote)])["finish"]
        == "tool_calls"
    )
