"""`reasoning-preserve`, on every real template that has a kwarg for it."""

import pytest

from gateway.apis.openai_chat.decode import decode
from gateway.dialects.forwarded.generation import chat_body
from gateway.presets.model import Profile
from gateway.prompt.make import RenderedPrompt
from gateway.prompt.template.jinja import render
from gateway.prompt.template.thinking import PRESERVERS
from gateway.turn.explain import explanation
from tests.support import lab
from tests.support.dialects import prompt_for
from tests.support.servers import GatewayServer, scripted, write_ini

READS = {
    "GLM-4.7-Flash": "clear_thinking",
    "LFM2.5-8B-A1B": "preserve_thinking",
    "LFM2.5-Instruct": "keep_past_thinking",
    "LFM2.5-VL": "keep_past_thinking",
    "LFM3": "preserve_thinking",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "truncate_history_thinking",
    "deepseek-ai-DeepSeek-V4": "drop_thinking",
    "deepseek-ai-DeepSeek-V4-Flash-0731": "drop_thinking",
    "poolside-Laguna-S-2.1": "preserve_thinking",
    "tencent-Hy3": "preserved_thinking",
}
CHAT = [
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": "Un.", "reasoning_content": "First thought."},
    {"role": "user", "content": "Two?"},
    {"role": "assistant", "content": "Deux.", "reasoning_content": "Second thought."},
    {"role": "user", "content": "Three?"},
]
KEEP = Profile(template_kwargs={"preserve_reasoning": True})


def with_inline_thought(message):
    thought = message.get("reasoning_content")
    lead = f"<think>{thought}</think>" if thought else ""
    return {"role": message["role"], "content": lead + message["content"]}


def prompt_of(template, messages, preserve):
    if template == "LFM2.5-Instruct":
        messages = list(map(with_inline_thought, messages))
    # Laguna drops thoughts only while thinking is off.
    think = "Laguna" not in template
    profile = Profile(template_kwargs={"preserve_reasoning": preserve})
    prompt = prompt_for(template, messages, profile, think=think)
    if isinstance(prompt, RenderedPrompt):
        return prompt.text
    body = chat_body(decode({"messages": messages}), prompt)
    variables = {"messages": body["messages"], "bos_token": "", "eos_token": ""}
    return render(lab.template(template), variables | body["chat_template_kwargs"])


@pytest.mark.parametrize("template", READS)
def test_thoughts_stay_and_a_prompt_begins_the_next(template):
    first, second, third = (prompt_of(template, CHAT[:n], True) for n in (1, 3, 5))
    assert "First thought." in third
    assert "Second thought." in third
    # With thinking off, Laguna's prompt ends in a closing tag, where the thought then stands.
    assert second.startswith(first.removesuffix("</think>"))
    assert third.startswith(second.removesuffix("</think>"))
    assert "First thought." not in prompt_of(template, CHAT, False)


def test_a_preset_reaches_both_dialects_of_one_worker(tmp_path):
    shared = {
        "model": scripted(tmp_path, "a", "Hi."),
        "chat-template-file": lab.templates_dir() / "GLM-4.7-Flash.jinja",
    }
    keys = {"reasoning-preserve": True, "no-reasoning-preserve": False}
    sections = {
        f"{dialect}-{key}": shared | {"dialect": dialect, key: "on"}
        for dialect in ("auto", "worker")
        for key in keys
    }
    with GatewayServer(write_ini(tmp_path, sections)) as gateway:
        for name in sections:
            keeps = keys[name.partition("-")[2]]
            request = {"model": name, "messages": CHAT}
            shown = gateway.http.post("/apply-template", json=request).json()
            assert ("First thought." in shown["prompt"]) is keeps, name
            assert shown["kwarg_sources"]["clear_thinking"] == "preset reasoning-preserve"


def test_every_kwarg_is_tried_on_a_template():
    assert set(READS.values()) == PRESERVERS.keys()


@pytest.mark.parametrize(
    ("preset", "sent", "clears", "source"),
    [
        ({"preserve_reasoning": True}, {}, False, "preset reasoning-preserve"),
        ({"preserve_reasoning": True, "clear_thinking": True}, {}, True, "preset kwargs"),
        ({"preserve_reasoning": True}, {"clear_thinking": True}, True, "request kwargs"),
        (
            {"clear_thinking": True},
            {"preserve_reasoning": True},
            False,
            "request reasoning-preserve",
        ),
        ({}, {"preserve_reasoning": "false"}, True, "request reasoning-preserve"),
        ({}, {"preserve_reasoning": False, "clear_thinking": False}, False, "request kwargs"),
    ],
)
def test_the_order_and_the_source(preset, sent, clears, source):
    prompt = prompt_for("glm4", CHAT, Profile(template_kwargs=preset), chat_template_kwargs=sent)
    shown = explanation(prompt, prompt.text)
    assert shown["kwargs"]["clear_thinking"] is clears
    assert shown["kwarg_sources"]["clear_thinking"] == source
    assert ("First thought." in shown["prompt"]) is not clears


def test_a_template_with_no_such_kwarg_is_unaffected():
    assert prompt_for("qwen3.5", CHAT, KEEP).text == prompt_for("qwen3.5", CHAT).text
