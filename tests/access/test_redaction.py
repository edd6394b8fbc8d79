"""The server's paths and the workers' logs go only to admins."""

import sys

import pytest

from gateway.access.caller import Caller
from gateway.access.redaction import WHERE_THE_REST_IS, cause_for, properties_for
from tests.support.servers import (
    ANONYMOUS,
    CHAT,
    HELLO,
    GatewayServer,
    scripted,
    wait_until,
    write_ini,
)

FOLDER = "Private Models"
LOGGED = "error: only for the log"
BODIES = {
    CHAT: {"messages": HELLO, "verbose": True},
    "/v1/messages": {"messages": HELLO, "max_tokens": 9, "stream": True},
    "/v1/responses": {"input": "Go."},
    "/v1/completions": {"prompt": "Go.", "max_tokens": 2},
    "/completion": {"prompt": "Go.", "n_predict": 2},
    "/v1/embeddings": {"input": "Go."},
    "/v1/audio/speech": {"input": "Go."},
    "/apply-template": {"messages": HELLO},
    "/api/chat": {"messages": HELLO},
    "/api/show": {},
    "/models/load": {"wait": True},
}
LISTINGS = ("/v1/models", "/api/tags", "/api/ps", "/metrics", "/props")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redaction") / FOLDER
    folder.mkdir()
    model = scripted(folder, "good", "Hi.", "Qwen3-Coder")
    (folder / "fail.py").write_text(f"raise SystemExit({LOGGED!r})")
    sections = {
        "good": {"model": model},
        "absent": {"model": folder / "absent.gguf"},
        "unloadable": {"model": model, "lora": model},
        "command": {"cmd": f'{sys.executable} "{folder}/fail.py" ${{PORT}}'},
    }
    with GatewayServer(write_ini(folder, sections)) as server:
        server.preset = folder / "models.ini"
        yield server


def everything_about(gateway, model, headers):
    http = gateway.http
    answers = [
        http.post(path, json=body | {"model": model}, headers=headers)
        for path, body in BODIES.items()
    ]
    paths = (f"/props?model={model}", f"/v1/models/{model}", *LISTINGS)
    return "\n".join(each.text for each in answers + [http.get(p, headers=headers) for p in paths])


@pytest.mark.parametrize(
    ("model", "public", "private"),
    [
        ("good", '"model_path":"good.gguf"', f"{FOLDER}/good.gguf"),
        ("absent", "absent.gguf", f"{FOLDER}/absent.gguf"),
        ("unloadable", "Cannot load 'unloadable'", r":\n"),
        ("command", "Cannot load 'command'", LOGGED),
    ],
)
def test_no_route_shows_a_folder_or_a_log_but_to_an_admin(gateway, model, public, private):
    seen = everything_about(gateway, model, ANONYMOUS)
    assert public in seen
    assert [text for text in (private, "Private", "Models/", "redaction") if text in seen] == []
    assert private in gateway.http.get(f"/props?model={model}").text


def test_a_refused_edit_is_listed_without_its_folder(gateway):
    def error(headers):
        return gateway.http.get("/v1/models", headers=headers).json().get("reload_error")

    gateway.preset.write_text("[good")
    assert FOLDER in wait_until(lambda: error({}))
    assert error(ANONYMOUS).startswith(".../models.ini:1")


@pytest.mark.parametrize(
    ("cause", "shown"),
    [
        ("there is no /home/Dr. Who/a, b/m.gguf here", "there is no .../m.gguf here"),
        (
            "/etc/m.ini:3: '/srv/x/m.gguf' and ~/y/n.gguf",
            ".../m.ini:3: '.../m.gguf' and .../n.gguf",
        ),
        ("it exited with 1:\nprompt: a secret", f"it exited with 1. {WHERE_THE_REST_IS}"),
        ("it has neither /props nor /v1/models", "it has neither /props nor /v1/models"),
        ("see https://hub.example/org/m for org/m", "see https://hub.example/org/m for org/m"),
    ],
)
def test_a_cause_keeps_its_words_and_file_names(cause, shown):
    assert (cause_for(Caller(), cause), cause_for(Caller(admin=True), cause)) == (shown, cause)


def test_properties_keep_all_but_paths_and_secrets():
    kept = {"model_alias": "org/m", "chat_template": "/think", "modalities": {"vision": False}}
    private = {"model_path": r"C:\me\m.gguf", "quantize.imatrix.file": "/me/i", "connect_code": "x"}
    names = {"model_path": "m.gguf", "quantize.imatrix.file": "i"}
    assert properties_for(Caller(), kept | private) == kept | names
    aliased = {"model_path": "/me/m.gguf", "model_alias": "/me/m.gguf"}
    assert set(properties_for(Caller(), aliased).values()) == {"m.gguf"}
    assert properties_for(Caller(admin=True), private) == private
