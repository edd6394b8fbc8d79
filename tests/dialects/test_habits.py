"""The slips that real models make, through a real worker."""

import base64
import io
import json
import time

import pytest
from PIL import Image

from gateway.chat.errors import GatewayError
from gateway.prompt.history import images
from tests.support.cases import TOOLS, both_ways, load_cases, summary, trimmed
from tests.support.servers import (
    HELLO,
    GatewayServer,
    llama_server,
    scripted,
    sse,
    write_ini,
)
from tests.support.streams import Meddler, deltas

CASES = [case for case in load_cases("habits") if not case.get("parser_only")]
HERMES = "Qwen-Qwen2.5-7B-Instruct"
ROUND = "Let me check that again. "
EDIT = (
    '<tool_call>\n{"name": "edit", "arguments": {"text": "a <¦|im_end|> b, and so on"}}\n'
    "</tool_call>"
)
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    sections = {
        case["id"]: {"model": scripted(folder, case["id"], case["reply"], case["template"])}
        for case in CASES
    }
    sections |= {
        "thought-loop": {"model": scripted(folder, "thought", ROUND, loop=True)},
        "caller": {"model": scripted(folder, "caller", EDIT, HERMES)},
    }
    with GatewayServer(write_ini(folder, sections)) as server:
        yield server


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_habit(gateway, case):
    expect = case["expect"]
    if "route" in case:
        response = gateway.http.post(case["route"], json=case["request"] | {"model": case["id"]})
        assert response.status_code == expect["status"]
        assert all(text in response.text for text in expect["body_has"])
    else:
        fields = {"tools": TOOLS, "max_tokens": 400} | case.get("request", {})
        assert trimmed(both_ways(gateway, case["id"], **fields), expect) == expect


def test_a_loop_in_a_thought_ends_the_thought(gateway):
    result = summary(gateway.chat("thought-loop", max_tokens=600))
    assert 2000 < len(result["reasoning"]) < 2300 and result["content"].startswith(ROUND)


def test_a_call_that_is_not_wanted_still_leaves_an_answer(gateway):
    result = both_ways(gateway, "caller", tools=TOOLS, tool_choice="none")
    assert "so on" in result["content"] and not result["calls"]


def test_an_image_fails_only_the_message_that_brings_it(gateway):
    shown = [{"role": "user", "content": [PICTURE]}]
    assert "mmproj" in gateway.chat("caller", shown).json()["error"]["message"]
    later = [*shown, {"role": "assistant", "content": "Hm."}, *HELLO]
    assert gateway.chat("caller", later).status_code == 200
    assert gateway.metric("repairs_total", model="caller", kind="attachment") == 1


@pytest.mark.parametrize("dialect", ["auto", "worker"])
def test_a_slow_call_is_streamed_and_stays_open_until_it_is_whole(tmp_path, dialect):
    def slowly(path, events):
        for event in events:
            time.sleep(0.02)
            yield event

    with llama_server(scripted(tmp_path, "m", EDIT, HERMES)) as real, Meddler(real) as slow:
        slow.meddle = slowly
        preset = write_ini(tmp_path, {"m": {"url": slow.url, "dialect": dialect}})
        with GatewayServer(preset, "--keep-alive-seconds", 0.01) as gateway:
            quoting = [{"role": "user", "content": "Copy <|im_end|>"}]
            response = gateway.chat("m", quoting, tools=TOOLS, stream=True)
    pieces = [calls[0]["function"].get("arguments", "") for calls in deltas(response, "tool_calls")]
    assert len(pieces) > 3 and pieces[-1].endswith("}") and "}" not in "".join(pieces[:-1])
    assert json.loads("".join(pieces)) == {"text": "a <|im_end|> b, and so on"}


def test_a_recovered_turn_ends_by_itself_without_probabilities(tmp_path):
    """A draft model leaves them out."""

    def without_probabilities(path, events):
        for chunk in (sse(event.decode())[0] for event in events):
            chunk.pop("completion_probabilities", None)
            yield f"data: {json.dumps(chunk)}\n\n".encode()

    reply = "Let me think it over{EOS} some more.\n</think>\n\nIt is mild today.{EOS} And rambling."
    with llama_server(scripted(tmp_path, "m", reply)) as real, Meddler(real) as drafted:
        drafted.meddle = without_probabilities
        with GatewayServer(write_ini(tmp_path, {"m": {"url": drafted.url}})) as gateway:
            assert summary(gateway.chat("m"))["content"] == "It is mild today."


def webp(size):
    data = io.BytesIO()
    Image.new("RGB", size, "red").save(data, "WEBP", lossless=True)
    return base64.b64encode(data.getvalue()).decode()


def test_webp_becomes_png_within_a_cap(monkeypatch):
    assert images.is_webp(webp((4, 3)))
    png = Image.open(io.BytesIO(base64.b64decode(images.as_png(webp((4, 3))))))
    assert (png.format, png.size, png.getpixel((0, 0))) == ("PNG", (4, 3), (255, 0, 0))
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    for data, words in ((webp((20, 20)), "pixels"), (webp((5, 5))[:24], "damaged")):
        with pytest.raises(GatewayError, match=words):
            images.as_png(data)
