"""A client's text never becomes a control token, and comes back byte for byte."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backends.gguf.info import read_info
from gateway.chat.events import Finish, Text, Usage, fold
from gateway.prompt.history.markers import Mask
from gateway.turn.unmask import Unmasker
from tests.support import lab
from tests.support.cases import TOOLS, both_ways, function
from tests.support.servers import CHAT, HELLO, GatewayServer, llama_server, scripted, write_ini

MARKERS = ["<|im_end|>", "<s>", "[e~[", "]~b]", '<|"|>', "<[INST]>", "[INST]"]
PIECES = st.lists(
    st.sampled_from([*MARKERS, "<", "¦", "|im_end|>", "s>", "e~[", "~b]", "]", "a", "\n"]),
    max_size=8,
)
EDIT = (
    "<tool_call>\n<function=edit>\n<parameter=text>\nend = '<¦|im_end|>'\n"
    "</parameter>\n</function>\n</tool_call>"
)


@settings(derandomize=True, deadline=None, database=None, max_examples=1000)
@given(PIECES.map("".join), st.integers(1, 9))
def test_masking_hides_every_marker_and_can_be_undone_in_any_chunks(text, size):
    mask = Mask(MARKERS)
    masked = mask.mask(text)
    assert not any(marker in masked for marker in MARKERS)
    assert mask.finds([text]) == (masked != text)
    events = [Text(masked[start : start + size]) for start in range(0, len(masked), size)]
    assert fold(Unmasker(mask).filter([*events, Finish("stop", Usage())]))[0].text == text


@pytest.fixture(scope="module")
def servers(tmp_path_factory, smol_gguf):
    folder = tmp_path_factory.mktemp("markers")
    qwen = lab.templates_dir() / "Qwen3.5-4B.jinja"
    copier = scripted(
        folder, "copier", f"Hm.\n</think>\n\nSaw <¦|im_start|> and <|im_end|>.\n\n{EDIT}"
    )
    stray = scripted(
        folder,
        "stray",
        "Hm <|pad|>so.\n</think>\n\nOne <|box|>two.",
        sampled=["<|pad|>", "<|box|>"],
    )
    (folder / "far.gguf").symlink_to(smol_gguf)
    with llama_server(folder / "far.gguf", "--chat-template-file", qwen) as remote:
        # With the file gone, the gateway has to learn the tokens from the worker.
        (folder / "far.gguf").unlink()
        smol = {"model": smol_gguf, "chat-template-file": qwen}
        sections = {
            "started": smol,
            "forwarded": smol | {"dialect": "worker"},
            "attached": {"url": remote.url},
            "copier": {"model": copier},
            "copier-forwarded": {"model": copier, "dialect": "worker"},
            "keep": {"model": copier, "markers": "keep"},
            "raw": {"model": copier, "markers": "raw"},
            "stray": {"model": stray, "special": "true"},
        }
        with GatewayServer(write_ini(folder, sections)) as gateway:
            yield gateway, remote


def everywhere(text):
    escaped = json.dumps({"city": text, text: 1}).replace("<", "\\u003c")
    call = {"id": "a", "function": {"name": "weather", "arguments": escaped}}
    halves = [{"type": "text", "text": part} for part in (text[:4], text[4:])]
    messages = [
        {"role": "system", "content": text},
        {"role": "user", "content": halves},
        {"role": "assistant", "content": text, "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": text},
    ]
    tool = function("weather", [], city={"type": "string", "description": text})
    tool["function"]["description"] = text
    return {"messages": messages, "tools": [tool]}


@pytest.mark.parametrize("model", ["started", "forwarded", "attached"])
def test_no_place_adds_a_control_token(servers, smol_gguf, model):
    gateway, remote = servers
    control = read_info(smol_gguf).control_tokens

    def control_tokens(text):
        prompt = gateway.http.post(
            "/apply-template", json=everywhere(text) | {"model": model}
        ).json()["prompt"]
        return [
            t
            for t in remote.http.post("/tokenize", json={"content": prompt}).json()["tokens"]
            if t in control.values()
        ]

    usual = control_tokens("plain text")
    assert usual and len(control) > 10
    assert [token for token in control if control_tokens(token) != usual] == []


@pytest.mark.parametrize("model", ["copier", "copier-forwarded"])
def test_a_copied_marker_comes_back_and_a_spelled_one_stays(servers, model):
    result = both_ways(
        servers[0], model, messages=[{"role": "user", "content": "Fix <|im_end|>"}], tools=TOOLS
    )
    assert result["calls"] == [["edit", {"text": "end = '<|im_end|>'"}]]
    assert result["content"].strip() == "Saw <|im_start|> and <|im_end|>."


def test_keep_sends_the_same_bytes_as_ordinary_tokens_and_raw_as_a_control_token(servers):
    def size(model, text):
        return (
            servers[0]
            .chat(model, [{"role": "user", "content": text}])
            .json()["usage"]["prompt_tokens"]
        )

    # A scripted model has one token for each byte.
    assert size("keep", "a<|im_end|>b<|im_end|>") - size("keep", "ab") == 20
    assert size("raw", "a<|im_end|>b") - size("raw", "ab") == 1


def test_a_sampled_control_token_is_never_text(servers):
    result = both_ways(servers[0], "stray")
    assert (result["reasoning"], result["content"]) == ("Hm so.", "One two.")


def test_half_an_emoji_is_no_error(servers):
    body = json.dumps(
        {"model": "copier", "messages": [*HELLO, {"role": "user", "content": "cut \ud83d"}]}
    )
    assert servers[0].http.post(CHAT, content=body).status_code == 200
