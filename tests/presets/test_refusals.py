"""Values that a real llama-server refuses are found when the presets are read."""

TYPOS = {
    "cache-type-k = q8_o": "allowed values: f32",
    "ctv = q4": "Unsupported cache type: q4",
    "pooling = average": "{none,mean,cls,last,rank}",
    "split-mode = rows": "split-mode",
    "rope-scaling = yran": "yarn",
    "ctx-size = 99999999999": "out of range",
    "override-kv = nonsense": "override-kv",
    "chat-template = chatmll": "not supported: chatmll",
    "mirostat = 3": "from 0 to 2",
    "repeat-last-n = -2": "from -1",
}


def test_a_refused_value_disables_its_model_and_names_its_line(load, llama_server):
    text = "[good]\nm = a.gguf\nctk = q8_0\nchat-template = chatml\nc = 512\n"
    text += "".join(f"[m{n}]\nm = a.gguf\nc = 512\n{line}\n" for n, line in enumerate(TYPOS))
    catalog = load(text, binary=llama_server)
    assert catalog.presets["good"].disabled is None
    for number, reason in enumerate(TYPOS.values()):
        fault = catalog.presets[f"m{number}"].disabled
        assert f"models.ini:{9 + 4 * number}:" in fault and reason in fault


def test_yaml_and_the_flags_after_the_dashes_are_asked_about_too(load, llama_server):
    catalog = load("a: {model: a.gguf, cache_type_k: q8_o}", "yaml", binary=llama_server)
    assert "q8_o" in catalog.presets["a"].disabled
    catalog = load("[a]\nm = a.gguf", binary=llama_server, worker_args=["-ctk", "q8_o"])
    assert "q8_o" in catalog.presets["a"].disabled


def test_asking_touches_no_file_and_judges_no_other_server(load, llama_server, tmp_path):
    (log := tmp_path / "worker.log").write_text("Kept.")
    text = f"[a]\nm = a.gguf\nc = 768\nlog-file = {log}\n[b]\nurl = http://127.0.0.1:1\nctk = tq3"
    assert load(text, binary=llama_server).problems == []
    assert log.read_text() == "Kept."
