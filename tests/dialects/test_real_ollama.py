"""A real Ollama behind the gateway, as an OpenAI-compatible server."""

import json

import anthropic
import ollama as ollama_sdk
import pytest

from backends.hub.fetch import fetch_files
from benchmarks.beside_ollama import ollama
from tests.support.cache import cache
from tests.support.servers import GatewayServer, write_ini

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    model = fetch_files(cache(), {"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]
    recipe = f"FROM {model}\nPARAMETER num_thread 1\nPARAMETER num_ctx 1024"
    with ollama(folder, {"smol": recipe}) as server:
        sections = {"smol": {"url": f"{server.url}/v1", "temp": 0, "top-k": 1, "n-predict": 12}}
        with GatewayServer(write_ini(folder, sections)) as gateway:
            yield gateway


def test_every_api_gets_an_answer_even_when_it_asks_for_thinking(gateway):
    chat = gateway.chat("smol", QUESTION).json()
    claude = anthropic.Anthropic(base_url=gateway.url, api_key="none")
    message = claude.messages.create(
        model="smol", messages=QUESTION, max_tokens=12, thinking={"type": "adaptive"}
    )
    answers = [
        chat["choices"][0]["message"]["content"],
        message.content[0].text,
        gateway.openai().responses.create(model="smol", input=QUESTION).output_text,
        ollama_sdk.Client(gateway.url).chat("smol", QUESTION, think=False).message.content,
    ]
    assert ["Paris" in answer for answer in answers] == [True] * 4
    assert gateway.metric("tokens_total", model="smol") >= chat["usage"]["total_tokens"] > 0
    assert claude.messages.count_tokens(model="smol", messages=QUESTION).input_tokens > 0


def test_a_schema_holds(gateway):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    answer = gateway.chat("smol", QUESTION, response_format=wanted, max_tokens=40).json()
    assert json.loads(answer["choices"][0]["message"]["content"]).keys() == {"ok"}


def test_a_plain_prompt_is_completed(gateway):
    answer = gateway.openai().completions.create(model="smol", prompt="Count:", max_tokens=3)
    assert answer.choices[0].text and answer.choices[0].finish_reason == "length"
    assert answer.usage.completion_tokens == 3
