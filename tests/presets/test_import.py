import random
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.presets.swap.words import split

SAMPLE = r"""
globalTTL: 60
apiKeys: [hush]
macros:
  fa: on
  size: 1024
  heat: 0.25
  server: |
    /nowhere/llama-server --port ${PORT}
    # --threads 3
    -fa ${fa} -c ${size}
models:
  a:
    macros: {size: 2048}
    aliases: [first, b]
    env: [LANES=2]
    cmd: |
      ${server} -m ${env.FOLDER}/${MODEL_ID}.gguf \
      --seed -1 --top-k=7 --no-jinja --api-key hush --threads many
      --chat-template-kwargs '{"x": 1}' --chat-template-kwargs '{"y": "on"}'
    filters:
      setParams: {top_p: 0.5, odd: 1}
      setParamsByID:
        "${MODEL_ID}:fast": {temperature: "${heat}", chat_template_kwargs: {z: false}}
  b:
    ttl: 0
    cmd: llama-server -m b.gguf -fa --temp 1 --lanes 4
    filters: {setParamsByID: {b: {top_k: 3}, b2: {top_p: 0.1}}}
  far: {proxy: "http://box:9000"}
  other: {cmd: vllm serve x}
groups:
  kept: {persistent: true, members: [b, gone]}
hooks: {on_startup: {preload: [first]}}
"""


@pytest.fixture
def run(tmp_path):
    def run(text, *options):
        (tmp_path / "swap.yaml").write_text(text)
        return CliRunner().invoke(main, ["import", str(tmp_path / "swap.yaml"), *options])

    return run


def test_a_file_is_carried_over_and_the_rest_is_listed(run, load, monkeypatch, tmp_path):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    result = run(SAMPLE)
    catalog = load(result.stdout, "yaml")
    assert catalog.problems == []
    a, fast, b, b2, far = catalog.presets.values()
    assert a.worker.options == {
        "flash-attn": "on",
        "ctx-size": "2048",
        "model": f"{tmp_path}/a.gguf",
        "jinja": "false",
    }
    assert (a.aliases, a.worker.sleep_idle_seconds, a.worker.load_on_startup) == (
        ("first",),
        60,
        True,
    )
    assert (fast.name, fast.worker, b2.worker) == ("a:fast", a.worker, b.worker)
    assert fast.profile.fields == {"seed": -1, "top_k": 7, "top_p": 0.5, "temperature": 0.25}
    assert fast.profile.template_kwargs == {"x": 1, "y": "on", "z": False}
    assert (b.worker.pin, b.worker.sleep_idle_seconds, b.profile.fields["top_k"]) == (True, 0, 3)
    assert "top_k" not in b2.profile.fields
    assert far.worker.urls == ("http://box:9000",)
    for word in ("--lanes", "threads", "odd", "vllm", "gone", "apiKeys", "/nowhere", "alias b"):
        assert word in result.stderr
    assert "hush" not in result.output


def test_a_file_is_never_replaced(run, tmp_path):
    assert run(SAMPLE, "-o", str(tmp_path / "swap.yaml")).exit_code == 1
    assert (tmp_path / "swap.yaml").read_text() == SAMPLE


@pytest.mark.parametrize(
    ("macros", "cause"),
    [
        ("m0: '${m1}', m1: 'x ${m0}'", "circle"),
        (", ".join(f"m{i}: '{f'${{m{i + 1}}}' * 9}'" for i in range(30)) + ", m30: x", "MiB"),
        (", ".join(f"m{i}: '${{m{i + 1}}}'" for i in range(999)), "deep"),
        ("", "m0 is not defined"),
    ],
    ids=["loop", "bomb", "chain", "undefined"],
)
def test_bad_macros_are_refused(run, macros, cause):
    result = run(f"macros: {{{macros}}}\nmodels: {{a: {{cmd: 'llama-server ${{m0}}'}}}}")
    assert result.exit_code == 1
    assert cause in result.stderr


def test_split_undoes_quoting():
    rng = random.Random(1)
    for _ in range(1000):
        words = [
            "".join(rng.choices("ab \"'\\#=-{é", k=rng.randrange(8)))
            for _ in range(rng.randrange(1, 5))
        ]
        gap = rng.choice([" ", " \\\n  ", "\n # it's a note\n"])
        assert split(gap.join(map(shlex.quote, words))) == words
        windows = [
            "x.exe",
            *(rf"C:\{''.join(rng.choices('ab =é', k=3))}\m" for _ in words),
            '{"a": 1}',
        ]
        assert split(subprocess.list2cmdline(windows)) == windows
