"""Completions, embeddings and reranking, on real workers."""

import math

import ollama
import openai
import pytest

from tests.support.bert import EMBEDDER, RERANKER, bert_gguf
from tests.support.servers import GatewayServer, scripted, sse, wait_until, write_ini

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

REPLY = "One two three four five six."
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten naps on a couch.",
    "Interest rates rose in March.",
]
FIM = ("<|im_start|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relay")
    model = scripted(folder, "text", REPLY, control=FIM)
    presets = {
        "text": {"model": model, "alias": "other", "temp": 0},
        "short": {"model": model, "n-predict": 2, "temp": 0},
        "broken": {"model": folder / "no.gguf", "fallback": "text"},
        "embed": {"model": bert_gguf(EMBEDDER), "embeddings": "true", "ctx-size": 512},
        "rank": {"model": bert_gguf(RERANKER), "reranking": "true", "ctx-size": 512},
    }
    with GatewayServer(write_ini(folder, presets)) as server:
        yield server


@pytest.mark.parametrize("route", ["/v1/completions", "/tokenize", "/v1/audio/speech"])
def test_a_model_that_is_no_string_is_a_bad_request(gateway, route):
    answer = gateway.http.post(route, json={"model": ["text"], "prompt": "a"})
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, "model")


def test_an_empty_stop_string_stops_nothing(gateway):
    answer = gateway.openai().completions.create(model="text", prompt="a", stop=["", " three"])
    assert answer.choices[0].text == "One two"


def test_completions_answer_under_the_clients_name_and_are_counted(gateway):
    before = gateway.metric("tokens_total", model="text", kind="output")
    answer = gateway.openai().completions.create(model="other", prompt=["a", "b"], n=2, logprobs=1)
    assert answer.model == "other"
    assert [(c.index, c.text, c.finish_reason) for c in answer.choices] == [
        (i, REPLY, "stop") for i in range(4)
    ]
    assert "".join(answer.choices[0].logprobs.tokens).startswith(REPLY)
    used = answer.usage.completion_tokens
    assert used > 4
    wait_until(lambda: gateway.metric("tokens_total", model="text", kind="output") == before + used)


def test_a_stream_ends_with_its_usage(gateway):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = gateway.openai().completions.create(
        model="text", prompt="Go. ", echo=True, **options
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Go. " + REPLY
    assert last.usage.prompt_tokens and last.usage.completion_tokens


def test_the_presets_limit_is_a_default_and_its_fallback_answers(gateway):
    complete = gateway.openai().completions.create
    assert complete(model="short", prompt="a").choices[0].finish_reason == "length"
    assert complete(model="short", prompt="a", max_tokens=50).choices[0].text == REPLY
    assert complete(model="broken", prompt="a").model == "text"


@pytest.mark.parametrize("route", ["/completion", "/completions", "/infill"])
def test_llama_servers_own_routes(gateway, route):
    body = {"model": "other", "prompt": "a", "input_prefix": "b", "input_suffix": "c"}
    whole = gateway.http.post(route, json=body | {"response_fields": ["content", "model"]}).json()
    assert whole == {"content": REPLY, "model": "other"}
    chunks = sse(gateway.http.post(route, json=body | {"stream": True}).text)
    assert "".join(chunk["content"] for chunk in chunks) == REPLY and chunks[-1]["stop"]


def test_other_fields_reach_the_worker(gateway):
    body = {"model": "text", "prompt": "a", "grammar": 'root ::= "Yes"', "n_predict": 3}
    assert gateway.http.post("/completion", json=body).json()["content"] == "Yes"


def test_a_suffix_asks_for_infill(gateway):
    assert (
        gateway.openai().completions.create(model="text", prompt="a", suffix="b").choices[0].text
        == REPLY
    )
    assert ollama.Client(gateway.url).generate("text", "a", suffix="b").response == REPLY


def test_similar_sentences_are_nearer_through_both_routes(gateway):
    answer = gateway.openai().embeddings.create(model="embed", input=SENTENCES)
    theirs = ollama.Client(gateway.url).embed("embed:latest", SENTENCES)
    for cat, kitten, rates in ([item.embedding for item in answer.data], theirs.embeddings):
        assert len(cat) == 384 and math.hypot(*cat) == pytest.approx(1, abs=1e-3)
        assert math.dist(cat, kitten) < 1 < 1.3 < math.dist(cat, rates)
    assert answer.usage.prompt_tokens == theirs.prompt_eval_count > 20


def test_other_forms_of_embedding(gateway):
    client = ollama.Client(gateway.url)
    assert len(client.embeddings("embed", "cat").embedding) == 384
    assert (
        len(
            gateway.openai()
            .embeddings.create(model="embed", input="cat", dimensions=8)
            .data[0]
            .embedding
        )
        == 8
    )
    before = gateway.metric("tokens_total", model="embed", kind="prompt")
    assert (
        len(
            gateway.http.post("/embedding", json={"model": "embed", "content": "cat"}).json()[0][
                "embedding"
            ][0]
        )
        == 384
    )
    wait_until(lambda: gateway.metric("tokens_total", model="embed", kind="prompt") == before + 3)
    assert client.show("embed").capabilities == ["embedding"]


def test_only_ollama_truncates_a_long_input(gateway):
    assert ollama.Client(gateway.url).embed("embed", "cat " * 900).prompt_eval_count == 511
    with pytest.raises(openai.BadRequestError):
        gateway.openai().embeddings.create(model="embed", input="cat " * 900)


def test_rerank_puts_the_answer_first(gateway):
    body = {"model": "rank", "query": "When did interest rates rise?"}
    answer = gateway.http.post(
        "/v1/rerank", json=body | {"documents": SENTENCES, "top_n": 2}
    ).json()
    assert (
        answer["model"] == "rank"
        and len(answer["results"]) == 2
        and answer["results"][0]["index"] == 2
    )
    assert gateway.http.post("/reranking", json=body | {"texts": SENTENCES}).json()[0]["index"] == 2


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/v1/completions", {}, "prompt"),
        ("/v1/completions", {"prompt": [None]}, "prompt"),
        ("/v1/completions", {"prompt": "a", "max_tokens": "9"}, "max_tokens"),
        ("/infill", {}, "input_prefix"),
        ("/infill", {"input_prefix": 1.5, "input_suffix": "a"}, "input_prefix"),
        ("/completion", {"prompt": {"a": 1}}, "prompt"),
        ("/completion", {"prompt": [1, None]}, "prompt"),
        ("/v1/embeddings", {"input": "a"}, "embeddings = true"),
        ("/v1/embeddings", {"model": "embed", "input": []}, "input"),
        ("/v1/embeddings", {"model": "embed", "input": [[None]]}, "input"),
        ("/v1/embeddings", {"model": "embed", "input": [10**8]}, "input"),
        ("/v1/embeddings", {"model": "embed", "input": "a", "dimensions": 999}, "dimensions"),
        ("/rerank", {"query": "a"}, "documents"),
    ],
)
def test_a_bad_body_is_named(gateway, route, body, named):
    response = gateway.http.post(route, json={"model": "text"} | body)
    assert response.status_code == 400 and named in response.json()["error"]["message"], (
        response.text
    )


def test_a_stream_that_cannot_be_continued_ends_with_an_error(tmp_path):
    preset = write_ini(tmp_path, {"long": {"model": scripted(tmp_path, "long", REPLY)}})
    body = {
        "prompt": "a",
        "stream": True,
        "n_predict": 8000,
        "grammar": 'root ::= "a"{1000} "b"{1000} "c"{1000}',
    }
    with (
        GatewayServer(preset) as server,
        server.http.stream("POST", "/v1/completions", json=body) as response,
    ):
        lines = response.iter_lines()
        next(lines)
        for worker in server.workers():
            worker.kill()
        assert sse("\n".join(lines))[-1]["error"]["code"] == "worker_lost"
