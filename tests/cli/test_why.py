"""`requests`, `why`, `cancel` and `render` against a running gateway."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.in_process import app_client
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, wait_until, write_ini


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("why")
    model = scripted(folder, "m", "Hm.\n</think>\n\nHello.")
    broken = {"model": model, "cache-type-v": "q8_0", "flash-attn": "off", "fallback": "m"}
    preset = write_ini(folder, {"m": {"model": model}, "broken": broken})
    with GatewayServer(preset, "--admin-key", "boss") as server:
        server.http.headers["x-api-key"] = "boss"
        yield server


def run(gateway, *words, text=None):
    env = {"LLAMA_GATEWAY_URL": gateway.url, "LLAMA_GATEWAY_ADMIN_KEY": "boss"}
    result = CliRunner().invoke(main, words, input=text, env=env)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_time_of_the_last_request_is_explained(gateway):
    answer = gateway.chat("m").json()
    said = run(gateway, "why")
    assert said == run(gateway, "why", answer["id"])
    for part in ("was answered in", "for the model to load", "The prompt took", "The reply took"):
        assert part in said
    gateway.chat("m")
    assert "to load" not in run(gateway, "why")


def test_a_failure_keeps_its_message_and_model_and_the_log_gets_neither(gateway):
    broken = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "strin"}}}
    message = gateway.chat("m", response_format=broken).json()["error"]["message"]
    assert message in run(gateway, "why")
    gateway.chat("secret\x1b[2Jname")
    assert "secret\\x1b[2Jname" in run(gateway, "requests")
    assert "secret" not in gateway.log.read_text()


def test_wrong_keys_and_unknown_routes_are_listed_without_the_key(gateway):
    gateway.http.post("/v1/chat/completions?key=hunter2", headers={"x-api-key": "hunter2"})
    gateway.http.get("/v1/v1/models")
    listed = run(gateway, "requests", "--json")
    last = [(each["status"], each["path"]) for each in json.loads(listed)["requests"][:2]]
    assert last == [(404, "/v1/v1/models"), (401, "/v1/chat/completions")]
    assert "hunter2" not in listed


@pytest.mark.parametrize(
    ("body", "model"),
    [
        (json.dumps({"messages": HELLO * 5000, "model": "m"}), "m"),
        (json.dumps({"model": "m", "messages": "x" * (1 << 20)}), ""),
        ('{"model": 7}', ""),
        ('{"a":' + "[" * 100_000, ""),
        (b'{"model": "\xff"}', ""),
    ],
    ids=["last field", "too large", "no string", "too deep", "no text"],
)
def test_a_wrong_keys_request_shows_the_model_of_a_small_body(gateway, body, model):
    answer = gateway.http.post("/v1/messages", content=body, headers={"x-api-key": "wrong"})
    record = gateway.http.get(f"/admin/requests/{answer.headers['x-request-id']}").json()
    assert (record["status"], record["asked_model"]) == (401, model)


def test_a_request_over_its_keys_limit_shows_its_model(tmp_path):
    keys = tmp_path / "keys.yaml"
    keys.write_text("team: {key: team-key, requests-per-minute: 1}")
    preset = write_ini(tmp_path, {"m": {"model": tmp_path / "m.gguf"}})
    with app_client(preset, keys_file=keys) as client:
        for _ in range(2):
            client.post(CHAT, json={"model": "m"}, headers={"x-api-key": "team-key"})
        record = client.get("/admin/requests?last=1").json()["requests"][0]
    assert (record["status"], record["key"], record["asked_model"]) == (429, "team", "m")


def test_a_running_request_shows_its_phase_and_can_be_cancelled(gateway):
    def running():
        return json.loads(run(gateway, "requests", "--json"))["running"]

    gateway.chat("m")
    (worker,) = gateway.workers()
    psutil.Process(worker.pid).suspend()
    with ThreadPoolExecutor() as threads:
        try:
            answer = threads.submit(gateway.chat, "m")
            (request,) = wait_until(lambda: [r for r in running() if r["phase"] == "prompt"])
            assert "is reading its prompt" in run(gateway, "why", request["id"][:8])
            run(gateway, "cancel", f"chatcmpl-{request['id'][:8]}")
            assert answer.result().json()["error"]["code"] == "cancelled"
        finally:
            worker.resume()
    said = run(gateway, "why", request["id"])
    assert "An admin cancelled" in said and "was still reading its prompt" in said
    assert gateway.chat("m").status_code == 200 and running() == []


def test_a_failed_request_of_ollamas_keeps_its_model(gateway):
    assert gateway.http.post("/api/show", json={"name": "absent"}).status_code == 404
    assert "/api/show for absent failed" in run(gateway, "why")


def test_a_number_that_comes_as_text_is_taken(gateway):
    assert gateway.chat("m", temperature="0.0", top_k="1").status_code == 200
    assert "`top_k` must be a number" in gateway.chat("m", top_k="many").text


def test_a_fallback_names_the_model_that_failed_and_a_stray_route_does_not_hide_it(gateway):
    assert gateway.chat("broken").json()["model"] == "m"
    gateway.http.get("/robots.txt")
    assert "It asked for broken, which could not answer: Cannot load" in run(gateway, "why")
    assert "fallback for broken" in run(gateway, "requests")


def test_render_uses_the_running_gateways_presets(gateway):
    prompt = run(gateway, "render", "m", text=json.dumps({"messages": HELLO}))
    assert prompt.startswith("<|im_start|>user\nGo.")
