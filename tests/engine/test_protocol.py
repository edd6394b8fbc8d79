"""The engine alone, as a llama-server."""

import contextlib
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from backends.programs.flags import arguments, binary_flags, known_flags
from tests.engine.forgetful_gguf import write_forgetful_gguf
from tests.support.servers import Server, cpu_seconds, scripted, sse

ENGINE = str(Path(sys.executable).with_name("llama-gateway-engine"))
REPLY = "Well then: <go>later on.<mark> The end."


class Engine(Server):
    def __init__(self, model, folder, *flags):
        argv = [ENGINE, "-m", model, "-c", 4096, "-t", 1, "--port", "{port}", *flags]
        super().__init__(argv, folder / "engine.log", {"LLAMA_API_KEY": "key"})
        self.http.headers["Authorization"] = "Bearer key"

    def post(self, prompt="Go.", **fields):
        return self.http.post(
            "/completion", json={"prompt": prompt, "temperature": 0, "n_predict": 40} | fields
        )

    def complete(self, prompt="Go.", **fields):
        response = self.post(prompt, **fields)
        assert response.status_code == 200, response.text
        return response.json()


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    model = scripted(folder, "plain", REPLY, sampled=["<mark>"])
    options = {
        "mmap": "false",
        "kv-offload": "false",
        "flash-attn": "on",
        "cache-type-k": "q8_0",
        "device": "none",
    }
    options |= {
        "n-gpu-layers": "all",
        "tensor-split": "1,1",
        "split-mode": "layer",
        "parallel": "4",
    }
    with Engine(model, folder, *arguments(options, binary_flags(ENGINE))) as server:
        yield server


@pytest.fixture(scope="module")
def smol(tmp_path_factory, smol_gguf):
    with Engine(smol_gguf, tmp_path_factory.mktemp("smol")) as server:
        yield server


def test_help_lists_llama_servers_flags():
    flags = binary_flags(ENGINE)
    assert {"model", "ctx-size", "n-gpu-layers", "no-mmap", "port"} <= set(flags.spellings())
    for flag in flags:
        if known := known_flags().get(flag.name):
            assert flag.values == known.values, flag
        else:
            assert flag.name in ("help", "version", "list-devices")


def test_devices_are_listed():
    assert subprocess.check_output([ENGINE, "--list-devices"], text=True).startswith(
        "Available devices:\n"
    )


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "No such file"), (("-dev", "CUDA9"), "invalid device: CUDA9")]
)
def test_a_failed_load_says_why(tmp_path, flags, cause):
    done = subprocess.run(
        [ENGINE, "-m", tmp_path / "none.gguf", *flags], capture_output=True, text=True
    )
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_keys_and_routes(engine):
    wrong = {"Authorization": "Bearer other"}
    assert [engine.http.get(path, headers=wrong).status_code for path in ("/props", "/health")] == [
        401,
        200,
    ]
    assert engine.http.get("/props").json()["default_generation_settings"]["n_ctx"] == 4096
    refused = engine.http.post("/v1/embeddings", json={})
    assert (refused.status_code, "Python engine lacks" in refused.json()["error"]["message"]) == (
        501,
        True,
    )


def test_tokens_round_trip(smol):
    text = "<|im_start|>Grüße 🦙"
    tokens = smol.http.post("/tokenize", json={"content": text}).json()["tokens"]
    assert (
        tokens[0],
        smol.http.post("/detokenize", json={"tokens": tokens}).json()["content"],
    ) == (1, text)


def test_control_tokens_show_only_if_preserved(engine):
    assert engine.complete()["content"] == REPLY.replace("<mark>", "")
    assert engine.complete(preserved_tokens=["<mark>"])["content"] == REPLY


@pytest.mark.parametrize(
    ("fields", "content", "stop_type"),
    [({"stop": ["hen: <"]}, "Well t", "word"), ({"n_predict": 1, "stop": "llx"}, "Well", "limit")],
)
def test_stops(engine, fields, content, stop_type):
    events = sse(engine.post(stream=True, **fields).text)
    assert ("".join(event["content"] for event in events), events[-1]["stop_type"]) == (
        content,
        stop_type,
    )


def test_a_character_is_sent_whole(engine):
    events = sse(engine.post(stream=True, grammar='root ::= "🦙"').text)
    assert (events[0]["content"], events[0]["tokens_predicted"]) == ("🦙", 4)


def test_probabilities_come_before_the_bias(engine):
    (first,) = engine.complete(n_predict=1, return_tokens=True)["tokens"]
    for bias in ([[first, False]], {str(first): -100}):
        (odds,) = engine.complete(n_predict=1, n_probs=2, logit_bias=bias)[
            "completion_probabilities"
        ]
        assert odds["id"] != first == odds["top_logprobs"][0]["id"]


@pytest.mark.parametrize("kind", [1, 2])
def test_a_trigger_may_begin_inside_a_token(engine, kind):
    lazy = {"grammar_lazy": True, "grammar_triggers": [{"type": kind, "value": "<go>"}]}
    assert (
        engine.complete(grammar='root ::= "<go>l" "ost"', **lazy)["content"]
        == "Well then: <go>lost"
    )
    # The token that ends the trigger already breaks this grammar.
    assert engine.complete(grammar='root ::= "<go>x"', **lazy)["content"].endswith("The end.")


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": "root ::= ("},
        {"grammar": 'root ::= root "a"'},
        {"grammar": 'root ::= "a"', "logit_bias": [["a", False]]},
        {"grammar": 'root ::= "a"', "ignore_eos": True},
        {
            "grammar": 'root ::= "a"',
            "grammar_lazy": True,
            "grammar_triggers": [{"type": 2, "value": "("}],
        },
        {"prompt": [10**6]},
        {"prompt": ""},
        {"top_k": "many"},
        {"repeat_penalty": 0},
    ],
)
def test_bad_requests_are_refused(engine, fields):
    assert engine.post(**fields).status_code == 400
    assert engine.complete()["stop_type"] == "eos"


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 0, "top_p": 0, "min_p": 2, "typical_p": 0},
        {"top_k": -5, "top_p": -1, "typical_p": -1, "min_keep": 10**6},
        {"temperature": 1e-40},
        {"temperature": 1e30, "dynatemp_range": 3, "top_n_sigma": 1, "xtc_probability": 1},
        {"dry_multiplier": 1, "repeat_penalty": 1.3, "repeat_last_n": -1, "presence_penalty": 2},
        {"mirostat": 1},
        {"mirostat": 2, "temperature": 0},
        {"samplers": ["top-k", "nothing"], "n_probs": 10**6, "n_predict": 1},
    ],
)
def test_any_sampling_settings_are_survived(engine, fields):
    assert engine.complete(**{"temperature": 1} | fields)["stop"]


def test_generation_ends_with_the_context(engine):
    answer = engine.complete([65] * 4094)
    assert (answer["stop_type"], answer["truncated"], answer["tokens_predicted"]) == (
        "limit",
        True,
        2,
    )


def test_a_seed_repeats_an_answer(smol):
    a, b, c = (
        smol.complete("Once", temperature=2, n_predict=8, seed=seed)["content"]
        for seed in (1, 1, 2)
    )
    assert a == b != c


@pytest.mark.parametrize(
    "prompt", ["Count:", "one two three " * 1300], ids=["generating", "prompt"]
)
def test_a_closed_connection_cancels(smol, prompt):
    before = smol.complete("The capital of France is", n_predict=2)["content"]
    with pytest.raises(httpx.ReadTimeout):
        smol.http.post("/completion", json={"prompt": prompt, "ignore_eos": True}, timeout=0.5)
    began = cpu_seconds(smol.process)
    assert smol.complete("The capital of France is", n_predict=2)["content"] == before
    assert cpu_seconds(smol.process) - began < 4


def test_it_answers_and_stops_while_it_generates(tmp_path):
    with (
        Engine(
            scripted(tmp_path, "loop", "And so on. ", loop=True), tmp_path, "-c", 65536
        ) as engine,
        engine.http.stream("POST", "/completion", json={"prompt": "Go.", "stream": True}) as stream,
    ):
        assert engine.http.get("/health").status_code == 200
        engine.process.terminate()
        with contextlib.suppress(httpx.TransportError):
            assert not any('"limit"' in line for line in stream.iter_lines()), "it ran to the end"
        engine.process.wait(60)


@pytest.mark.parametrize("architecture", ["mamba", "gemma2"])
def test_reuse_changes_nothing_where_state_cannot_be_rewound(tmp_path, architecture):
    write_forgetful_gguf(tmp_path / "model.gguf", architecture)
    story = "".join(f"{number} " for number in range(300))

    def ask(prompt, **fields):
        answer = engine.complete(prompt, n_probs=1, ignore_eos=True, **{"n_predict": 1} | fields)
        return answer["timings"]["cache_n"], answer["completion_probabilities"][0]["logprob"]

    with Engine(tmp_path / "model.gguf", tmp_path, "-ub", 32) as engine:
        for prompt, least in (
            (story[:-5] + "and more", len(story) - 20),
            (story[:100] + "else", 0),
        ):
            ask(story, n_predict=300)
            cached, logprob = ask(prompt)
            assert cached >= least
            assert ask(prompt, cache_prompt=False) == (0, pytest.approx(logprob, abs=0.01))
