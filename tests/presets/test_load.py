import pytest

from gateway.presets.model import PresetError

A = "[a]\nmodel = a.gguf\n"


def test_profiles_share_a_worker_whatever_the_spelling(load, tmp_path):
    catalog = load(
        f"{A}c = 512\njinja = 1\nfa = 1\nno-mmap = true\ntemp = 0.5\nload-on-startup = on\n"
        f"[b]\nm = {tmp_path}/a.gguf\nLLAMA_ARG_CTX_SIZE = 512\njinja\n"
        "flash_attn = on\nmmap = off\n"
        "embedding = false\nalias = x, y\ntags = t\nn = 9\n"
        "[c]\nextends = b\nc = 1024\n"
    )
    assert catalog.problems == []
    assert [preset.worker.id for preset in catalog.presets.values()] == ["a", "a", "c"]
    assert catalog.workers["a"].load_on_startup
    assert catalog.workers["a"].options["mmap"] == "false"
    assert catalog.presets["a"].profile.fields == {"temperature": 0.5}
    assert (catalog.presets["c"].profile.max_tokens, catalog.presets["c"].aliases) == (9, ())


def test_precedence_is_command_line_then_section_then_shared(load):
    catalog = load(
        f'[*]\nc = 1\nnp = 1\nb = 1\nchat-template-kwargs = {{"x": 1, "y": 1}}\n'
        f'{A}c = 2\nnp = 2\nchat-template-kwargs = {{"y": "a;#b"}} ; note\n',
        worker_args=["-c", "3", "--seed", "-1", "--no-warmup", "-r", "x", "-r", "y"],
    )
    preset = catalog.presets["a"]
    assert [preset.worker.options[k] for k in ("ctx-size", "parallel", "batch-size")] == [
        "3",
        "2",
        "1",
    ]
    assert preset.profile.template_kwargs == {"x": 1, "y": "a;#b"}
    assert preset.profile.fields == {"seed": -1, "stop": ["x", "y"]}


def test_a_section_wins_over_the_other_way_to_switch_thinking(load):
    kwarg = 'chat-template-kwargs = {"enable_thinking": true}\n'
    profile = load(f"[*]\n{kwarg}{A}reasoning = off\n").presets["a"].profile
    assert (profile.thinking, profile.template_kwargs) == (False, {})
    profile = load(f"[*]\nreasoning = off\n{A}{kwarg}").presets["a"].profile
    assert (profile.thinking, profile.template_kwargs) == (None, {"enable_thinking": True})


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("samplers = top_k;temperature ; note", {"samplers": ["top_k", "temperature"]}),
        ("top-k = 4;note", {"top_k": 4}),
        ("l = 15043-1", {"logit_bias": [[15043, -1.0]]}),
        ("no-cache-prompt = true", {"cache_prompt": False}),
        ('r = "#\\n" ; note', {"stop": ["#\n"]}),
        ("dry-sequence-breaker = none", {"dry_sequence_breakers": []}),
        ("repeat-last-n = -1", {"repeat_last_n": -1}),
    ],
)
def test_request_fields(load, line, fields):
    catalog = load(A + line)
    assert (catalog.presets["a"].profile.fields, catalog.problems) == (fields, [])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("n-gpu-layer = 8", "did you mean n-gpu-layers"),
        ("c = 8k", "whole number"),
        ("c = 8.000", "whole number"),
        ("c", "given a value"),
        ("temp = 0,7", "a number"),
        ("temp = nan", "a number"),
        ("jinja = maybe", "true or false"),
        ("chat-template-kwargs = {'a': 1}", "JSON object"),
        ("mmproj = gone.gguf", "not found"),
        ("grammar-file = gone.gbnf", "cannot read"),
        ("binary = ./gone", "not an executable"),
        ("url = host:80", "http://host:8080"),
        ("extends = a", "a -> a"),
        ("extends = bb", "did you mean b"),
        ("some words", "key = value"),
    ],
)
def test_an_error_names_its_line_and_disables_one_model(load, line, said):
    catalog = load(f"{A}{line}\n[b]\nmodel = b.gguf\n")
    (problem,) = catalog.problems
    assert (problem.severity, problem.line, problem.model) == ("error", 3, "a")
    assert said in problem.message
    assert (catalog.presets["a"].disabled, catalog.presets["b"].disabled) == (str(problem), None)


def test_repeats_are_named(load):
    catalog = load(f"{A}c = 1\n{A}alias = x\n[b]\nmodel = b.gguf\nalias = X, z\n")
    assert [problem.line for problem in catalog.problems] == [4, 9]
    assert "ctx-size" not in catalog.workers["a"].options
    assert (catalog.find("X").name, catalog.find("z").name) == ("a", "b")


def test_server_settings_reach_no_worker(load):
    catalog = load(
        f"version = 1\nport = 1\n[*]\napi-key = ours\nmodels-max = 2\n"
        f"{A}host = x\napi-key = stray\n"
        "[open]\nurl = http://h:1/, http://h:2/v1\n[locked]\nurl = http://h:1\napi-key = theirs\n"
    )
    assert catalog.router == {"port": "1", "api-key": "ours", "models-max": "2"}
    assert list(catalog.workers["a"].options) == ["model"]
    assert [worker.api_key for worker in catalog.workers.values()] == [None, None, "theirs"]
    assert catalog.workers["open"].urls == ("http://h:1", "http://h:2")


def test_models_folder(load, tmp_path):
    (tmp_path / "big").mkdir()
    for name in ("x-00001-of-00002.gguf", "x-00002-of-00002.gguf", "mmproj-x.gguf"):
        (tmp_path / "big" / name).touch()
    catalog = load(
        "[*]\nc = 1\n[A.gguf]\nc = 2\n[fast]\nextends = BIG\ntemp = 0\n", models_dir=tmp_path
    )
    assert (list(catalog.presets), catalog.problems) == (["A.gguf", "fast", "b", "big"], [])
    assert catalog.find("a").worker.options == {"ctx-size": "2", "model": str(tmp_path / "a.gguf")}
    assert catalog.find("big").worker is catalog.find("fast").worker
    assert catalog.find("big").worker.options["model"].endswith("00001-of-00002.gguf")
    assert "mmproj" in catalog.find("big").worker.options


def test_find_and_near(load):
    catalog = load("[u/r:UD-Q4_K_XL]\n[m:a-x]\nm = a.gguf\n[m:b-x]\nm = a.gguf\n")
    assert catalog.find("U/R:q4_k_xl").worker.options == {"hf-repo": "u/r:UD-Q4_K_XL"}
    assert (catalog.find("M:B-X").name, catalog.find("m:X")) == ("m:b-x", None)
    assert catalog.near("u/r") == ["u/r:UD-Q4_K_XL"]


def test_the_models_own_binary_judges_its_keys(load, fork):
    catalog = load(f"{A}binary = {fork}\nlanes = 3\nmlock = 1\n[b]\nm = b.gguf\nlanes = 3\n")
    assert catalog.workers["a"].options["lanes"] == "3"
    assert [(problem.severity, problem.line) for problem in catalog.problems] == [
        ("warning", 5),
        ("error", 8),
    ]


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"]
)
def test_encodings(load, encoding):
    catalog = load("; café\r\n[ a ]\r\n\tmodel = 'a.gguf' \r\n".encode(encoding))
    assert (list(catalog.presets), catalog.problems) == (["a"], [])


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "empty"),
        (b"GGUF\3", "a model"),
        (b"\x7fELF\0\0", "binary"),
        (b"models:\n", "YAML"),
        ("[a]".encode("utf-16")[:-1], "damaged"),
    ],
)
def test_unreadable_files(load, data, said):
    with pytest.raises(PresetError, match=said):
        load(data)


def test_a_thousand_models(load):
    catalog = load("".join(f"[m{i}]\nm = a.gguf\nc = {i % 10}\ntemp = {i}\n" for i in range(1000)))
    assert (len(catalog.presets), len(catalog.workers)) == (1000, 10)
