"""The examples are taken from the pages, and run as they are written but for the port."""

import configparser
import re
import shlex

import pytest
from PIL import Image

from gateway.access.keys import Keys
from gateway.presets.load import load_catalog
from gateway.presets.starter import starter_preset
from gateway.settings import Settings
from tests.manual.pages import examples
from tests.support.bert import EMBEDDER, bert_gguf
from tests.support.commands import every_command
from tests.support.projector import write_projector
from tests.support.servers import GatewayServer, scripted, write_ini

ADDRESS = "http://127.0.0.1:8080"
PARIS = "The capital of France is Paris."
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'
SCRIPTS = {
    "Call it from Python": (PARIS, PARIS),
    "OpenAI's SDK": (PARIS, f"{PARIS}\n{PARIS}"),
    "Anthropic's SDK": (CALL, "get_weather {'city': 'Paris'}"),
    "Ollama's client": (PARIS, PARIS),
    "Structured answers": ('{"name": "Ada", "age": 36}', "name='Ada' age=36"),
    "Embeddings": (PARIS, "[128, 128]"),
    "Images": ("A grey square.", "A grey square."),
}
"""By an example's heading: what the scripted model says, and what the example then prints."""
PYTHON = examples("python")


def each(found):
    return pytest.mark.parametrize("example", found, ids=lambda example: example.heading)


def sections_of(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def presets_for(example, files):
    """The example's own preset file, or else the starter, with `files` for its repositories."""
    own = [ini.code for ini in examples("ini") if ini.heading == example.heading]
    sections = sections_of(own[0] if own else starter_preset().read_text())
    return {
        name: {key: value for key, value in keys.items() if key != "hf-repo"} | files[name]
        for name, keys in sections.items()
        if name in files
    }


def run(example, gateway):
    assert ADDRESS in example.code
    exec(example.code.replace(ADDRESS, gateway.url), {"__name__": "example"})


def test_no_python_example_is_left_out():
    assert [example.heading for example in PYTHON] == list(SCRIPTS)


@each(PYTHON)
def test_a_python_example_runs(example, tmp_path, monkeypatch, capsys):
    reply, printed = SCRIPTS[example.heading]
    model = scripted(tmp_path, "model", reply, "ibm-granite-granite-4.0")
    files = {
        "granite": {"model": model},
        "embed": {"model": bert_gguf(EMBEDDER)},
        "vision": {"model": model, "mmproj": write_projector(model)},
    }
    Image.new("RGB", (32, 32), "grey").save(tmp_path / "photo.png")
    with GatewayServer(write_ini(tmp_path, presets_for(example, files))) as gateway:
        monkeypatch.chdir(tmp_path)
        capsys.readouterr()
        run(example, gateway)
    assert capsys.readouterr().out.strip() == printed


@pytest.mark.slow
def test_the_real_granite_answers_as_the_scripted_one(granite_gguf, tmp_path, capsys):
    on_granite = [example for example in PYTHON if '"granite"' in example.code]
    sections = presets_for(on_granite[0], {"granite": {"model": granite_gguf}})
    with GatewayServer(write_ini(tmp_path, sections)) as gateway:
        for example in on_granite:
            capsys.readouterr()
            run(example, gateway)
            assert capsys.readouterr().out.strip() == SCRIPTS[example.heading][1]


@each(examples("ini"))
def test_a_preset_example_has_no_error(example, tmp_path):
    (tmp_path / "models.ini").write_text(example.code)
    catalog = load_catalog(tmp_path / "models.ini", missing_file="warning")
    assert [problem for problem in catalog.problems if problem.severity == "error"] == []
    assert set(catalog.presets) == set(sections_of(example.code)) - {"*"}


def test_the_keys_example_gives_its_limits(tmp_path):
    (example,) = [example for example in examples("yaml") if example.heading == "Keys"]
    (tmp_path / "keys.yaml").write_text(example.code)
    keys = Keys(Settings(keys_file=tmp_path / "keys.yaml"))
    team = keys.caller({"x-api-key": "another-long-random-text"})
    assert team.name == "team" and team.may_use("qwen-think") and not team.may_use("granite")


@each([example for example in examples("sh") if re.search(r"(?m)^llama-gateway ", example.code)])
def test_a_shell_example_names_real_commands_and_options(example):
    commands = every_command()
    for line in re.findall(r"(?m)^llama-gateway (.+)$", example.code):
        words = shlex.split(line.partition(" -- ")[0], comments=True)
        command = commands.get(" ".join(words[:2])) or commands[words[0]]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= known, line
