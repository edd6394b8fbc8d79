"""A model from Ollama's store is prompted and sampled as a real Ollama does it."""

import json
from types import SimpleNamespace

import pytest

from backends.stores.ollama import in_ollama
from benchmarks.beside_ollama import ollama
from gateway.presets.load import load_catalog
from tests.backends.stores.conftest import User
from tests.support import lab
from tests.support.scripted_gguf import write_scripted_gguf
from tests.support.servers import HELLO
from tests.support.streams import text_of

pytestmark = pytest.mark.slow

JINJA = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LOOP = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n"
    "{{ end }}<|im_start|>assistant\n"
)
PERSONA = '''
SYSTEM """You are a pirate; say "arr".
Always."""
MESSAGE user Who are you?
MESSAGE assistant A pirate.
PARAMETER stop "# never"
PARAMETER stop " and"
PARAMETER seed 42
PARAMETER repeat_last_n 7
PARAMETER num_keep 3
PARAMETER typical_p 0.5
'''
GO_TEMPLATES = {
    "alpaca": "{{ if .System }}{{ .System }}\n\n{{ end }}### Instruction:\n{{ .Prompt }}\n\n"
    "### Response:\n",
    "inst": "[INST] {{- if .System }} <<SYS>>{{ .System }}<</SYS>>\n  {{- else }} it's \\n{{ end }}"
    " {{ .Prompt }} [/INST] {{ .Response }}</s>",
    "infill": "{{ if .Suffix }}<PRE>{{ .Prompt }}<SUF>{{ .Suffix }}"
    "{{ else }}{{ .Prompt }}{{ end }}",
    "guarded": "{{ if .Prompt }}Q: {{ .Prompt }}\n{{ end }}A:{{ if .Response }} {{ .Response }}"
    "\n{{ end }}",
}
CHATS = [
    ["user"],
    ["system", "user"],
    ["system", "user", "assistant", "user", "user"],
    ["user", "assistant", "user", "assistant", "user"],
]


def template(source):
    return f'TEMPLATE """{source}"""'


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    home = tmp_path_factory.mktemp("modelfiles")
    (store := home / ".ollama").mkdir()
    for name, jinja in (("own", JINJA), ("bare", None)):
        write_scripted_gguf(home / f"{name}.gguf", "Salt and pepper.", jinja)
    own, bare = f"FROM {home}/own.gguf\n", f"FROM {home}/bare.gguf\n"
    recipes = {name: bare + template(source) for name, source in GO_TEMPLATES.items()} | {
        "none": bare,
        "pirate": own + template(LOOP) + PERSONA,
        "french": own + template("Translate to French: {{ .Prompt }}\n"),
        "loop": bare + template(LOOP),
        "secret": own + template(f"Speak French. {LOOP}"),
        "mended": own + template(f"Speak French. {LOOP}"),
        "adapted": own,
    }
    (home / "m.ini").write_text("[*]\nthreads = 1\n[mended:latest]\njinja = true\n")
    user = User(home, lab.llama_server())
    user.env |= {"HF_HOME": str(home / "hf"), "LLAMA_CACHE": str(home / "llama")}
    with ollama(store, recipes) as theirs:
        add_broken_adapter(store / "models", "adapted")
        with user.serve(home / "m.ini", "--discover") as ours:
            yield SimpleNamespace(theirs=theirs, ours=ours, user=user)


def add_broken_adapter(store, name):
    (store / "blobs/sha256-1").write_bytes(b"algg, the format before GGUF")
    path = store / f"manifests/registry.ollama.ai/library/{name}/latest"
    manifest = json.loads(path.read_text())
    layer = {"mediaType": "application/vnd.ollama.image.adapter", "digest": "sha256:1"}
    path.write_text(json.dumps(manifest | {"layers": [*manifest["layers"], layer]}))


def prompts(both, model, messages):
    body = {"model": model, "messages": messages}
    theirs = both.theirs.http.post("/api/chat", json=body | {"_debug_render_only": True}).json()
    ours = both.ours.http.post("/apply-template", json=body).json()
    return ours["prompt"], theirs["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("model", [*GO_TEMPLATES, "none", "french"])
def test_a_go_template_gives_ollamas_prompts(both, model):
    for roles in CHATS:
        # Ollama drops a system prompt that the template has no place for, and the gateway does not.
        if "system" not in roles or ".System" in GO_TEMPLATES.get(model, ""):
            messages = [{"role": role, "content": f"{role} {at}"} for at, role in enumerate(roles)]
            ours, theirs = prompts(both, model, messages)
            assert ours == theirs
    assert text_of(both.ours.chat(model)) == "Salt and pepper."


def test_system_and_messages_begin_a_chat(both):
    ours, theirs = prompts(both, "pirate", HELLO)
    assert ours == theirs and "Always." in ours and "A pirate." in ours
    ours, theirs = prompts(both, "pirate", [{"role": "system", "content": "Be brief."}, *HELLO])
    assert sorted(ours.split("<|im_start|>")) == sorted(theirs.split("<|im_start|>"))
    assert ours.startswith("<|im_start|>system\nBe brief.") and "Always." not in ours


def test_the_parameters_apply(both):
    body = {"model": "pirate", "messages": HELLO, "stream": False}
    ours, theirs = (
        each.http.post("/api/chat", json=body).json() for each in (both.ours, both.theirs)
    )
    assert ours["message"]["content"] == theirs["message"]["content"] == "Salt"
    plain = both.ours.http.post("/completion", json={"model": "pirate", "prompt": "Go."}).json()
    settings = [plain["generation_settings"][k] for k in ("seed", "repeat_last_n", "typical_p")]
    assert settings == [42, 7, 0.5] and plain["prompt"] == "Go."


def test_what_cannot_be_applied_is_listed_as_unusable(both):
    listed = both.ours.http.get("/v1/models").json()["data"]
    reasons = {model["id"]: model["status"].get("error") for model in listed}
    assert "Go template" in reasons["loop:latest"] and "TEMPLATE" in reasons["secret:latest"]
    assert "adapter is no usable GGUF" in reasons["adapted:latest"]
    assert both.ours.chat("loop").status_code == 503
    assert text_of(both.ours.chat("mended")) == "Salt and pepper."


def test_init_writes_all_of_it_down(both, monkeypatch):
    both.user.run("init").check_returncode()
    monkeypatch.setenv("OLLAMA_MODELS", both.user.env["OLLAMA_MODELS"])
    found = load_catalog(None, findings=in_ollama()).presets
    written = load_catalog(both.user.home / "models.ini").presets
    for name in ("pirate:latest", "alpaca:latest", "inst:latest"):
        assert written[name].profile == found[name].profile
        assert written[name].worker.options == found[name].worker.options
