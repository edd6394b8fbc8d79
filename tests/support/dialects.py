"""Rendering and parsing without a worker."""

import json

from gateway.apis.openai_chat.decode import decode
from gateway.chat.events import Finish, Repair, Usage, fold
from gateway.dialects.rendered.parse.parser import Expectations, Parser
from gateway.families.table import BY_NAME, FAMILIES, family_of
from gateway.presets.model import Profile
from gateway.prompt.make import make_prompt
from gateway.prompt.model import ModelText
from tests.support import lab
from tests.support.cases import TOOLS
from tests.support.servers import HELLO

# One real template for each family.
TEMPLATES = {
    "gpt-oss": "openai-gpt-oss-120b",
    "seed-oss": "ByteDance-Seed-OSS",
    "cohere2-moe": "Cohere2MoE",
    "command-r7b": "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "hy3": "tencent-Hy3",
    "minimax-m3": "MiniMax-M3",
    "minimax-m2": "MiniMax-M2",
    "kimi-k3": "Kimi-K3",
    "kimi-k2-thinking": "Kimi-K2-Thinking",
    "kimi-k2": "Kimi-K2-Instruct",
    "deepseek-v3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek-v4": "deepseek-ai-DeepSeek-V4",
    "deepseek-r1": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "deepseek-v3.1": "deepseek-ai-DeepSeek-V3.1",
    "gemma4": "google-gemma-4-31B-it",
    "mistral-small": "Mistral-Small-3.2-24B-Instruct-2506",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "mistral": "unsloth-mistral-Devstral-Small-2507",
    "mistral-nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "ling": "inclusionai-ling-3.0-flash",
    "laguna": "poolside-Laguna-XS-2.1",
    "glm4": "GLM-4.7-Flash",
    "nemotron3": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "stepfun": "StepFun3.5-Flash",
    "qwen3.5": "Qwen3.5-4B",
    "qwen3-coder": "Qwen3-Coder",
    "lfm2.5": "LFM2.5-8B-A1B",
    "lfm2": "LFM2.5-VL",
    "granite": "ibm-granite-granite-4.0",
    "granite3": "ibm-granite-granite-3.3-2B-Instruct",
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
    "qwen3": "Qwen-Qwen3-0.6B",
    "hermes": "Qwen-Qwen2.5-7B-Instruct",
    "llama3": "meta-llama-Llama-3.1-8B-Instruct",
}
assert TEMPLATES.keys() == {family.name for family in FAMILIES}


def prompt_for(template, messages=HELLO, profile=None, control=(), **fields):
    model = ModelText(
        lab.template(TEMPLATES.get(template, template)),
        bos="<s>",
        eos="<|im_end|>",
        markers="\0".join(control),
    )
    return make_prompt(model, decode({"messages": messages} | fields), profile or Profile())


def parser_for(family, lead="", tools=TOOLS, **options):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    family = BY_NAME.get(family) or family_of(lab.template(family))
    return Parser(family, Expectations(schemas, lead=lead, **{"allowed": set(schemas)} | options))


def parse(family, chunks, lead="", cut=False, **options):
    parser = parser_for(family, lead, **options)
    events = [
        event
        for chunk in ([chunks] if isinstance(chunks, str) else chunks)
        for event in parser.feed(chunk)
    ]
    return result_of(events + parser.finish(cut))


def result_of(events):
    (reply,) = fold([*events, Finish("stop", Usage())])
    return {
        "reasoning": reply.reasoning,
        "content": reply.text,
        "calls": [[call.name, json.loads(call.arguments)] for call in reply.calls],
        "repairs": [event.kind for event in events if isinstance(event, Repair)],
    }
