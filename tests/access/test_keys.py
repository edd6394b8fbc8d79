"""Several keys on one gateway."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.presets.load import load_catalog
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, wait_until, write_ini

KEYS = """
ops: {key: ops, admin: true}
batch: {key: batch, slots: 2, priority: low}
person: {key: person, models: [open]}
prometheus: {key: prometheus}
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    model = scripted(folder, "m", "Hello there.", "Qwen-Qwen2.5-7B-Instruct")
    (folder / "keys.yaml").write_text(KEYS)
    (folder / "keys.txt").write_bytes(b"\xef\xbb\xbf# ours\r\nfrom-file\r\n\r\n")
    preset = write_ini(folder, {"secret": {"model": model}, "open": {"model": model}})
    flags = ("--keys-file", folder / "keys.yaml", "--api-key-file", folder / "keys.txt")
    with GatewayServer(preset, *flags, env={"LLAMA_API_KEY": "one,two"}) as server:
        server.keys_file = folder / "keys.yaml"
        server.http.headers["x-api-key"] = "ops"
        yield server


def status(gateway, key, model="open"):
    body = {"model": model, "messages": HELLO}
    return gateway.http.post(CHAT, json=body, headers={"x-api-key": key}).status_code


def test_llama_servers_own_ways_to_give_keys_work(gateway):
    keys = ("one", "two", "from-file", "# ours", "")
    assert [status(gateway, key) for key in keys] == [200, 200, 200, 401, 401]


def test_a_batch_beyond_its_slots_waits_and_loses_nothing(gateway):
    client = gateway.openai("batch")

    def item(_):
        return client.chat.completions.create(model="open", messages=HELLO).choices[0]

    with ThreadPoolExecutor(16) as threads:
        items = [threads.submit(item, number) for number in range(200)]
        while not items[-1].done():
            assert gateway.metric("worker_busy_slots") <= 2
    assert {item.result().message.content for item in items} == {"Hello there."}
    wait_until(lambda: gateway.metric("key_requests_total", key="batch", outcome="ok") == 200)
    assert gateway.metric("key_tokens_total", key="batch", kind="output") == 200 * 4


def test_a_restricted_key_sees_no_other_names(gateway):
    assert status(gateway, "person") == status(gateway, "ops", "secret") == 200

    def seen(key, path):
        return gateway.http.get(path, headers={"x-api-key": key}).text

    own = seen("person", "/metrics") + seen("person", "/v1/models")
    assert 'key="person"' in own and 'model="open"' in own
    assert "secret" not in own and 'key="ops"' not in own
    assert 'key="person"' in seen("prometheus", "/metrics")


def test_an_edit_of_the_keys_applies_and_a_broken_one_does_not(gateway):
    gateway.keys_file.write_text(KEYS + "new: {key: new}\n")
    wait_until(lambda: status(gateway, "new") == 200)
    gateway.keys_file.write_text("")
    wait_until(lambda: "last good keys" in gateway.http.get("/admin/workers").text)
    assert (status(gateway, "new"), status(gateway, "")) == (200, 401)
    gateway.keys_file.write_text(KEYS)
    wait_until(lambda: status(gateway, "new") == 401)
    assert "last good keys" not in gateway.http.get("/admin/workers").text


def test_flex_lets_a_later_request_go_first(tmp_path):
    model = scripted(tmp_path, "m", "Hello there.", "Qwen-Qwen2.5-7B-Instruct")
    preset = write_ini(tmp_path, {"m": {"model": model, "parallel": 1}})
    with GatewayServer(preset, "--admin-key", "k") as gateway, ThreadPoolExecutor(3) as threads:
        gateway.http.headers["x-api-key"] = "k"
        gateway.chat("m")
        (worker,) = gateway.workers()
        worker.suspend()
        asked = []
        for waiting, tier in enumerate(["auto", "flex", "auto"]):
            asked.append(threads.submit(gateway.chat, "m", service_tier=tier))
            wait_until(lambda: gateway.metric("worker_busy_slots") == 1)
            wait_until(lambda count=waiting: gateway.metric("worker_queued_requests") == count)
        worker.resume()
        ids = [each.result().headers["x-request-id"] for each in asked]
    log = gateway.log.read_text()
    assert sorted(ids, key=log.index) == [ids[0], ids[2], ids[1]]


@pytest.mark.parametrize("key", ["api-key", "host", "port", "ssl-key-file", "api-key-file"])
@pytest.mark.parametrize("section", ["", "[*]\n", "[m]\nhf = a/b\n"])
def test_a_servers_setting_in_a_preset_is_warned_about(tmp_path, key, section):
    (tmp_path / "m.ini").write_text(f"{section}{key} = 12345\n[other]\nhf = a/b\n")
    (problem,) = load_catalog(tmp_path / "m.ini").problems
    assert problem.severity == "warning" and key in problem.message
    assert "12345" not in problem.message


@pytest.mark.parametrize("model", ["bulk", "other"])
def test_a_chat_passes_a_batch_even_where_its_model_must_be_swapped_in(tmp_path, model):
    (tmp_path / "keys.yaml").write_text(KEYS.replace("[open]", "[bulk, other]"))
    preset = write_ini(
        tmp_path, {n: {"model": scripted(tmp_path, n, "Hi.")} for n in ("bulk", "other")}
    )
    flags = ("--keys-file", tmp_path / "keys.yaml", "--models-max", 1)
    with GatewayServer(preset, *flags) as gateway, ThreadPoolExecutor(41) as threads:
        gateway.http.headers["x-api-key"] = "ops"

        def report():
            return gateway.http.get("/admin/requests").json()

        def queue(key, name, count):
            waiting = len(report()["running"]) + count
            sent = [threads.submit(status, gateway, key, name) for _ in range(count)]
            wait_until(lambda: len(report()["running"]) == waiting)
            return sent

        assert status(gateway, "batch", "bulk") == 200
        (worker,) = gateway.workers()
        worker.suspend()
        try:
            sent = queue("batch", "bulk", 40) + queue("person", model, 1)
        finally:
            worker.resume()
        assert [each.result() for each in sent] == [200] * 41
        newest_first = [request["key"] for request in report()["requests"]]
    assert newest_first.index("person") > 20
