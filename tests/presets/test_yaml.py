import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from gateway.presets.load import load_catalog
from gateway.presets.model import PresetError
from gateway.presets.schema import json_schema

PRESETS = Path(__file__).parents[2] / "presets"
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


def test_the_examples_mean_the_same(monkeypatch):
    monkeypatch.delenv("REMOTE_LLAMA_URL", raising=False)
    catalog = load_catalog(PRESETS / "example.ini")
    assert (len(catalog.presets), len(catalog.workers), catalog.problems) == (3, 2, [])
    assert catalog == load_catalog(PRESETS / "example.yaml")


def test_the_published_schema_is_current_and_checks_files():
    schema = json.loads((PRESETS / "schema.json").read_text())
    assert schema == json_schema(), "run: python -m gateway.presets.schema > presets/schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(yaml.safe_load((PRESETS / "example.yaml").read_text()))
    assert not validator.is_valid({"models": {"a": {"temp": "warm"}}})


def test_scalars_stay_as_typed_and_merges_work(load):
    catalog = load(
        "x-base: &base {m: a.gguf, c: 1}\n3.10:\n  <<: *base\n  c: 2\n  reasoning: off\n", "yaml"
    )
    preset = catalog.presets["3.10"]
    assert (preset.worker.options["ctx-size"], preset.profile.thinking, catalog.problems) == (
        "2",
        False,
        [],
    )


def test_variables(load, monkeypatch):
    monkeypatch.setenv("SIZE", "7")
    monkeypatch.delenv("UNSET", raising=False)
    catalog = load(
        "a:\n  m: ${UNSET:-a}.gguf\n  c: ${SIZE}\n  r: $${SIZE}\nb:\n  m: b.gguf\n  c: ${UNSET}\n",
        "yaml",
    )
    assert catalog.presets["a"].worker.options["ctx-size"] == "7"
    assert catalog.presets["a"].profile.fields == {"stop": ["${SIZE}"]}
    assert [(p.line, p.model, "UNSET is not set" in p.message) for p in catalog.problems] == [
        (7, "b", True)
    ]


def test_doubtful_values_are_named(load):
    catalog = load(
        "a:\n  m: b.gguf\n  m: a.gguf\n  chat-template-kwargs:\n    x: off\n    y: 'off'\n", "yaml"
    )
    assert [(problem.severity, problem.line) for problem in catalog.problems] == [
        ("warning", 3),
        ("warning", 5),
    ]
    assert catalog.presets["a"].profile.template_kwargs == {"x": False, "y": "off"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (BOMB, "aliases expanded"),
        ("a: &a [*a]", "aliases expanded"),
        ("a: " + "[" * 100 + "]" * 100, "levels deep"),
        ("models:\n  a:\n    ttl: 5\n    cmd: llama-server\n", ":3: .*llama-swap"),
        ("a:\n\tm: x\n", ":2: .*tabs"),
        ("```yaml\na: {}\n```\n", "remove the ```"),
        ("*:\n  c: 1\n", "with its quotes"),
        ("models:\n  - a\n", "not a list"),
        ("[a]\nm = x\n", "INI"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_files(load, text, said):
    with pytest.raises(PresetError, match=said):
        load(text, "yaml")


def test_a_command_keeps_its_placeholders_and_gets_its_variables(load, monkeypatch):
    monkeypatch.setenv("PORT", "1")
    monkeypatch.setenv("IMAGE", "vllm")
    text = """
a:
  cmd: |
    # A comment's quote.
    run -p ${PORT}:80 \\
      ${IMAGE} "two words"
  cmd-stop: [kill, "${PID}"]
  env: {AT: "${PORT}"}
b: {url: "http://host:${PORT}"}
c: {cmd: serve}
d: {cmd: "serve ${PORT} | tee log"}
"""
    presets = load(text, "yaml").presets
    worker = presets["a"].worker
    assert worker.command == ("run", "-p", "${PORT}:80", "vllm", "two words")
    assert (worker.stop_command, worker.env) == (("kill", "${PID}"), (("AT", "${PORT}"),))
    assert presets["b"].worker.urls == ("http://host:1",)
    assert "needs ${PORT}" in presets["c"].disabled and "sh -c" in presets["d"].disabled
