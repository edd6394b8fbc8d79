"""Turns replayed by models that have real vocabularies, special tokens and end tokens."""

import json
import re
from pathlib import Path

import pytest

from gateway.chat.messages import ToolCall
from gateway.families.table import FAMILIES
from gateway.prompt.template.call_writer import written_calls
from tests.support import lab
from tests.support.cases import TOOLS, load_cases, summary, trimmed
from tests.support.dialects import TEMPLATES, prompt_for
from tests.support.replay_gguf import CONTROL, USER_DEFINED, Vocabulary, write_replay_gguf
from tests.support.servers import HELLO, GatewayServer, llama_server, write_ini

pytestmark = pytest.mark.slow

MODELS = json.loads((Path(__file__).parents[1] / "cases" / "tokens.json").read_text())
CASES = load_cases("replays")
END = "<|im_end|>"
EDIT = ToolCall("edit", {"text": "START = '<|im_start|>'"})
TAG = re.compile(r"<[^<>{} =]+>|\[/?[A-Z_]+\]")


def cue(case):
    return f"(case {case['id']})"


def write_model(path, model, cases):
    template = lab.template(model["template"])
    for old, new in model.get("template_edits", {}).items():
        template = template.replace(old, new)
    vocabulary = Vocabulary(lab.vocabularies_dir() / f"ggml-vocab-{model['vocabulary']}.gguf")
    if model.get("borrowed"):
        vocabulary.drop_special()
    for key, kind in (("control", CONTROL), ("user_defined", USER_DEFINED)):
        for text in model.get(key, ()):
            vocabulary.set_special(text, kind)
    for role, text in model["roles"].items():
        vocabulary.set_role(role, text)
    vocabulary.fields["add_bos_token"] = model["add_bos"]
    write_replay_gguf(path, vocabulary, template, {cue(case): case["turns"] for case in cases})
    return path


def faults_of(gateway, case):
    # A little more than the turn needs, so that one that derails ends soon.
    fields = {"max_tokens": 30 + max(map(len, case["turns"])) // 2} | case.get("request", {})
    if fields.get("tools") is True:
        fields["tools"] = TOOLS
    first, *rest = fields.get("messages", HELLO)
    fields["messages"] = [first | {"content": f"{cue(case)} {first['content']}"}, *rest]
    got, expect = summary(gateway.chat("m", stream=True, **fields)), case["expect"]
    got = trimmed(got, got)
    got["prompt"] = gateway.http.post("/apply-template", json=fields).json()["prompt"]
    faults = [(key, got[key]) for key in got.keys() & expect.keys() if got[key] != expect[key]]
    for key in ("content", "reasoning", "prompt"):
        faults += [(key, text) for text in expect.get(f"{key}_lacks", ()) if text in got[key]]
        faults += [(key, text) for text in expect.get(f"{key}_has", ()) if text not in got[key]]
    if not got["prompt"].endswith(tuple(expect.get("prompt_ends", [""]))):
        faults.append(("prompt", got["prompt"][-80:]))
    return faults


def check(folder, keys, cases):
    with GatewayServer(write_ini(folder, {"m": keys | {"ctx-size": 4096}})) as gateway:
        faults = {case["id"]: faults_of(gateway, case) for case in cases}
    assert not {name: found for name, found in faults.items() if found}


@pytest.mark.parametrize("name", MODELS)
def test_replays(tmp_path, name):
    cases = [case for case in CASES if case["model"] == name]
    check(tmp_path, {"model": write_model(tmp_path / "m.gguf", MODELS[name], cases)}, cases)


def test_an_attached_model_recovers_from_an_end_token_that_we_were_not_told_of(tmp_path):
    cases = [c for c in CASES if c["model"] == "glm4.7" and "early-end" in c["id"]]
    model = write_model(tmp_path / "m.gguf", MODELS["glm4.7"], cases)
    with llama_server(model) as worker:
        model.unlink()
        check(tmp_path, {"url": worker.url}, cases)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family_with_its_tags_as_control_tokens(tmp_path, family):
    """The vocabulary is GPT-2's, and which tags are tokens is a guess."""
    request = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    prompt = prompt_for(family.name, **request).text
    call = written_calls(family.calls, [EDIT])
    case = {
        "id": "edit",
        "turns": [f"{prompt[-40:]}{{|}}{call}{END}"],
        "request": request | {"max_tokens": 200},
        "expect": {"content": "", "calls": [[EDIT.name, EDIT.arguments]]},
    }
    tags = TAG.findall(" ".join([*family.calls.open, *family.calls.closers]))
    model = {"template": TEMPLATES[family.name], "vocabulary": "gpt-2", "add_bos": False}
    model |= {"control": [END, "<|im_start|>", *tags], "roles": {"eos": END}}
    check(tmp_path, {"model": write_model(tmp_path / "m.gguf", model, [case])}, [case])
