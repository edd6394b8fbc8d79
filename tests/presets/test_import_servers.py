"""What `import` makes of containers, forks, other servers, filters and aliases."""

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.servers import scripted

CONTAINERS = r"""
macros:
  start: |
    docker run --rm -it -l 7+1 --name ${MODEL_ID} -p \${PORT}:8080 -v "/my models:/m" \
    example/llama.cpp:server -m /m/a.gguf --grammar-file /m/g -ctk odd4
models:
  warm:
    cmd: ${start} --temp 0.9 --reasoning on --alias cosy
    cmdStop: docker rm -f ${MODEL_ID}
  cold:
    cmd: ${start} --temp=0 --reasoning off
    cmdStop: docker rm -f ${MODEL_ID}
  long:
    cmd: ${start} -c 9000
  fixed:
    cmd: podman run -p 9001:9001 toolbox llama-server --port 9001 --top-k 5 --api-key hush
    proxy: http://127.0.0.1:9001
"""
OTHERS = """
models:
  big:
    cmd: vllm serve org/big --seed 3 --port ${PORT}
    cmdStop: kill -INT ${PID}
    useModelName: org/big
    ttl: 5
  ears:
    cmd: listen
    env: ["LISTEN_PORT=${PORT}"]
    proxy: http://localhost:${PORT}/
    checkEndpoint: /ready
  one: {cmd: first, proxy: "http://127.0.0.1:9002"}
  two: {cmd: second, proxy: "http://127.0.0.1:9002"}
  hosted:
    proxy: https://api.example/v1
    headers: {Authorization: "Bearer ${env.HOSTED_KEY}", X-Team: red}
peers:
  friend: {proxy: "http://box:9000", apiKey: hush, models: [org/small, big]}
"""
FILTERS = """
models:
  a:
    cmd: llama-server -m a.gguf --temp 0.5
    name: Model ${MODEL_ID}
    description: "Costs: $5"
    unlisted: true
    filters:
      stripParams: "temperature, max_tokens, user"
      setParams: {top_p: 0.5, "top_k?": 4}
      setParamsByID: {"a:low": {min_p: 0.1}}
"""
ALIASES = """
models:
  a: {cmd: "llama-server -m a.gguf --alias Best,both,mine,lost"}
  b: {cmd: "llama-server -m b.gguf --alias BOTH", aliases: [best, {id: second}]}
  broken: {aliases: [lost]}
"""


@pytest.fixture
def convert(tmp_path, load, monkeypatch):
    for variable in ("API_KEY_FIXED", "API_KEY_ORG_SMALL", "HOSTED_KEY"):
        monkeypatch.setenv(variable, variable.lower())

    def convert(text):
        (tmp_path / "swap.yaml").write_text(text)
        result = CliRunner().invoke(main, ["import", str(tmp_path / "swap.yaml")])
        assert result.exit_code == 0 and "hush" not in result.output
        catalog = load(result.stdout, "yaml")
        assert catalog.problems == []
        return catalog.presets, result.stderr

    return convert


def test_profiles_of_one_container_share_it(convert):
    presets, _ = convert(CONTAINERS)
    warm, cold, long, fixed = presets.values()
    assert warm.worker == cold.worker != long.worker
    assert warm.worker.command == (
        *("docker", "run", "--rm", "-it", "-l", "7+1", "--name", "warm", "-p", "${PORT}:8080"),
        *("-v", "/my models:/m", "example/llama.cpp:server", "-m", "/m/a.gguf"),
        *("--grammar-file", "/m/g", "-ctk", "odd4"),
    )
    assert warm.worker.stop_command == ("docker", "rm", "-f", "warm")
    assert long.worker.stop_command == ("docker", "stop", "long")
    assert (warm.profile.fields, warm.aliases) == ({"temperature": 0.9}, ("cosy",))
    assert (cold.profile.fields, cold.profile.thinking) == ({"temperature": 0}, False)
    assert fixed.profile.fields == {"top_k": 5}
    assert fixed.worker.command_url == "http://127.0.0.1:9001"
    assert fixed.worker.command[-1] == fixed.worker.api_key == "api_key_fixed"


def test_other_servers_and_peers_are_kept(convert):
    presets, notes = convert(OTHERS)
    big, ears, _, _, hosted, small = (preset.worker for preset in presets.values())
    assert big.command == ("vllm", "serve", "org/big", "--seed", "3", "--port", "${PORT}")
    assert big.stop_command == ("kill", "-INT", "${PID}")
    assert (big.remote_model, big.health_path, big.sleep_idle_seconds) == ("org/big", "/health", 5)
    assert (dict(ears.env), ears.health_path) == ({"LISTEN_PORT": "${PORT}"}, "/ready")
    assert ears.command_url == "http://localhost:${PORT}"
    assert (hosted.urls, hosted.api_key) == (("https://api.example",), "hosted_key")
    assert (small.urls, small.remote_model) == (("http://box:9000",), "org/small")
    for words in ("X-Team", "API_KEY_ORG_SMALL", "one, two all listen", "is named big"):
        assert words in notes


def test_a_forks_flags_become_keys_or_else_stay_in_its_command(convert, fork, tmp_path):
    (tmp_path / "my-llama-server").symlink_to(fork)
    flags = "--port ${PORT} -m a.gguf --lanes 4 --wings 2 --temp 0.5"
    presets, notes = convert(
        f"models:\n  here:\n    cmd: {tmp_path}/my-llama-server {flags}\n"
        f"  away:\n    cmd: /nowhere/llama-server {flags}\n"
    )
    assert presets["here"].worker.options["lanes"] == "4" and "--wings" in notes
    assert presets["away"].worker.command == ("/nowhere/llama-server", *flags.split()[:-2])
    assert presets["away"].profile.fields == {"temperature": 0.5}


def test_filters_are_forced_and_labels_kept(convert):
    presets, notes = convert(FILTERS)
    a, low = (preset.profile for preset in presets.values())
    assert a.forced == ("temperature", "max_tokens", "top_p")
    assert low.forced == (*a.forced, "min_p")
    assert low.fields == {"temperature": 0.5, "top_p": 0.5, "top_k": 4, "min_p": 0.1}
    assert (a.display_name, a.description, a.unlisted) == ("Model a", "Costs: $5", True)
    assert "user cannot be forced" in notes


def test_no_alias_goes_to_the_wrong_model(convert):
    presets, notes = convert(ALIASES)
    assert (presets["a"].aliases, presets["b"].aliases) == (("mine",), ("best", "second"))
    assert "--alias both, so none gets it" in notes and "Best already names b" in notes


@pytest.mark.parametrize(
    "command", ["/x/run-llama-server.sh ${PORT}", "llama-server --port ${PORT} -c 512"]
)
def test_a_command_whose_flags_name_no_model_stays_a_command(convert, command):
    presets, _ = convert(f"models:\n  a:\n    cmd: {command}\n    env: [LLAMA_ARG_MODEL=a.gguf]\n")
    assert presets["a"].worker.command == tuple(command.split())


def test_a_router_is_replaced_by_its_models(convert, tmp_path):
    (tmp_path / "found").mkdir()
    scripted(tmp_path / "found", "third", "Hi.")
    (tmp_path / "router.ini").write_text(
        "version = 1\n[*]\nctx-size = 100\ntemp = 0.1\n"
        "[first]\nmodel = a.gguf\nc = 200\nalias = one\n[second]\nm = b.gguf\ntemp = 0.2\n"
    )
    presets, notes = convert(f"""
models:
  router:
    cmd: llama-server --port ${{PORT}} --models-preset {tmp_path}/router.ini --models-max 1 -b 64
    env: ["LLAMA_ARG_MODELS_DIR={tmp_path}/found"]
    aliases: [first, one, gone]
    ttl: 7
  chosen:
    cmd: llama-server --port ${{PORT}} --models-preset {tmp_path}/router.ini -c 300
    useModelName: second
    aliases: [pick]
""")
    assert list(presets) == ["first", "second", "third", "chosen"]
    options = {name: preset.worker.options for name, preset in presets.items()}
    assert [each["ctx-size"] for each in options.values()] == ["200", "100", "100", "300"]
    assert options["third"]["model"].endswith("found/third.gguf")
    assert options["first"]["batch-size"] == "64" and not presets["third"].worker.env
    assert presets["chosen"].profile == presets["second"].profile != presets["first"].profile
    assert (presets["first"].aliases, presets["chosen"].aliases) == (("one",), ("pick",))
    assert presets["first"].worker.sleep_idle_seconds == 7 and "no model gone" in notes


@pytest.mark.parametrize("program", ["llama-server", "docker run example/llama.cpp:server"])
def test_each_alias_of_a_router_that_cannot_be_read_is_a_model(convert, program):
    command = f"{program} --port ${{PORT}} --models-preset /absent/router.ini"
    presets, notes = convert(f"models:\n  router:\n    cmd: {command}\n    aliases: [a, b]\n")
    assert {name: each.worker.remote_model for name, each in presets.items()} == {
        "a": "a",
        "b": "b",
    }
    assert "the router is kept as `cmd`" in notes


@pytest.mark.parametrize("first", ["FROM llama3.2", "# Mine\nfrom ./model.gguf"])
def test_a_modelfile_is_named_as_one(tmp_path, first):
    (tmp_path / "Modelfile").write_text(
        f'{first}\nPARAMETER top_k 1\nSYSTEM """\nRule: be brief"""'
    )
    result = CliRunner().invoke(main, ["import", str(tmp_path / "Modelfile")])
    assert result.exit_code == 1 and "Ollama Modelfile" in result.output
