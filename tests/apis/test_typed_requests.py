"""What the four codecs decode to, and what of it reaches a template or a worker."""

import asyncio
import json
import pickle
from types import SimpleNamespace

import pytest

from gateway.apis.anthropic import decode as anthropic
from gateway.apis.ollama import decode as ollama
from gateway.apis.openai_chat.decode import decode
from gateway.apis.responses import decode as responses
from gateway.apis.responses.tools import Toolbox
from gateway.chat.conversation import conversation_of
from gateway.dialects.forwarded.generation import chat_body
from gateway.observe.trace import Trace
from gateway.presets.model import Profile
from gateway.prompt.make import make_prompt
from gateway.prompt.model import ModelText
from gateway.turn.media import inline_media
from gateway.web.fields import convert
from tests.prompt.test_histories import AGAIN, ANSWER, ASK, calling, result, say
from tests.support import lab

ECHO = ModelText("{{ messages | tojson }}", chat_route=False)
NO_TEMPLATE = ModelText("")
CACHED = {"cache_control": {"type": "ephemeral"}}


def from_chat(*messages):
    return decode({"messages": list(messages)})


def from_anthropic(*messages, **fields):
    return anthropic.decode({"messages": list(messages), **fields}, Trace())


def from_responses(**raw):
    body = convert(raw, responses.Body)
    return responses.decode(raw, body, body.items, Toolbox([], Trace()), Trace())


def from_ollama(*messages):
    raw = {"messages": list(messages)}
    catalog = SimpleNamespace(find=lambda name: None)
    return ollama.decode(raw, convert(raw, ollama.ChatBody), catalog, Trace())


def text(words, **more):
    return {"type": "text", "text": words, **more}


def seen_by_template(request):
    return json.loads(make_prompt(ECHO, request, Profile()).text)


def seen_by_worker(request):
    return chat_body(request, make_prompt(NO_TEMPLATE, request, Profile()))["messages"]


@pytest.mark.parametrize("seen", [seen_by_template, seen_by_worker])
def test_a_result_without_a_call_carries_no_private_mark(seen):
    messages = seen(from_chat(ASK, ANSWER, result("Zqr1", "gone"), AGAIN))
    assert messages[2] == say("tool", "Zqr1", tool_call_id="gone", name="unknown")


@pytest.mark.parametrize("seen", [seen_by_template, seen_by_worker])
def test_keys_that_we_do_not_read_are_passed_on(seen):
    sent = [
        say("system", "Zqone", tools=[{"name": "clock"}]),
        ASK | {"name": "reader"},
        calling("a") | {"tool_plan": "Look it up."},
        result("Zqr1", "a") | {"status": "ok"},
    ]
    system, user, answer, tool = seen(from_chat(*sent))
    assert [system, user] == sent[:2]
    assert answer["tool_plan"] == "Look it up."
    assert tool == sent[3] | {"name": "weather"}


def test_a_marker_in_such_a_key_is_masked():
    model = ModelText(ECHO.template, chat_route=False, markers="<|im_end|>")
    prompt = make_prompt(model, from_chat(ASK | {"name": "<|im_end|>"}), Profile())
    assert json.loads(prompt.text)[0]["name"] == "<¦|im_end|>"


def test_a_worker_gets_media_as_it_was_inlined():
    image = {"type": "image_url", "image_url": "YW Jj"}
    sound = {"type": "input_audio", "input_audio": {"data": "YQ", "format": "mp3"}}
    request = from_chat(say("user", [text("See"), image, sound]))
    prompt = pickle.loads(pickle.dumps(make_prompt(NO_TEMPLATE, request, Profile())))
    assert [asyncio.run(inline_media(part, False)) for part in prompt.media] == ["YWJj", "YQ=="]
    assert chat_body(request, prompt)["messages"][0]["content"] == [
        text("See"),
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,YWJj"}},
        {"type": "input_audio", "input_audio": {"data": "YQ==", "format": "mp3"}},
    ]


def test_a_conversation_is_the_same_in_every_api_and_spelling():
    system = "One.\n\nTwo."
    blocks = [text("One."), text("Two.", **CACHED)]
    marked = say("user", [text("Zqask", **CACHED)])
    billing = "x-anthropic-billing-header: cch={};"
    requests = [
        from_chat(say("system", system), ASK),
        from_chat(say("developer", blocks), marked, ANSWER, AGAIN),
        from_chat(say("system", [text(billing.format(1)), *blocks]), ASK),
        from_anthropic(ASK, system=system),
        from_anthropic(marked, system=[text(billing.format(2)), *blocks]),
        from_anthropic(ASK, ANSWER, AGAIN, system=f"{billing.format(3)}\n{system}"),
        from_responses(instructions=system, input="Zqask"),
        from_responses(input=[say("developer", system), ASK, ANSWER, AGAIN]),
        from_ollama(say("system", system), ASK),
    ]
    (conversation,) = {conversation_of(request) for request in requests}
    assert conversation is not None


def test_a_conversation_with_an_image_is_the_same_in_every_api():
    url = "data:image/jpeg;base64,YWJj"
    source = {"type": "base64", "media_type": "image/jpeg", "data": "YWJj"}
    requests = [
        from_chat(say("user", [text("See"), {"type": "image_url", "image_url": {"url": url}}])),
        from_anthropic(say("user", [text("See"), {"type": "image", "source": source}])),
        from_responses(input=[say("user", [text("See"), {"type": "image", "image_url": url}])]),
        from_ollama(say("user", "See", images=["YWJj"])),
    ]
    assert len({conversation_of(request) for request in requests}) == 1


def test_other_openings_are_other_conversations():
    openings = [
        [ASK],
        [AGAIN],
        [say("system", "One."), ASK],
        [say("system", "Two."), ASK],
        [ASK | {"images": ["YQ=="]}],
        [ASK | {"images": ["Yg=="]}],
    ]
    assert len({conversation_of(from_ollama(*each)) for each in openings}) == len(openings)
    assert conversation_of(from_chat(say("system", "One."))) is None


@pytest.mark.parametrize(
    ("preset", "fields", "thinks"),
    [
        (Profile(thinking=False), {}, False),
        (Profile(thinking=False), {"thinking": {"type": "adaptive"}}, False),
        (Profile(effort="none"), {}, False),
        (Profile(template_kwargs={"enable_thinking": False}), {}, False),
        (Profile(thinking=False), {"thinking": {"type": "enabled"}}, True),
        (Profile(thinking=False), {"chat_template_kwargs": {"enable_thinking": True}}, True),
        (Profile(thinking=True), {}, True),
        (Profile(), {}, True),
    ],
)
def test_anthropics_effort_is_no_switch_over_a_preset(preset, fields, thinks):
    request = from_anthropic(ASK, output_config={"effort": "high"}, **fields)
    prompt = make_prompt(ModelText(lab.template("Qwen3.5-4B")), request, preset)
    assert prompt.text.endswith("<think>\n" if thinks else "</think>\n\n")
    assert prompt.switch.thinking.effort == ("high" if thinks else None)
