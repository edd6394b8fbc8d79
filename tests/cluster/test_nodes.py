"""Four real gateways and a real Redis."""

import hashlib
import json
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from redis import Redis

from gateway.access.caller import Caller
from gateway.cluster.peer_auth import PEER_HEADER, Claims, PeerAuth
from tests.support.cases import summary
from tests.support.certificates import self_signed
from tests.support.openai_server import Handler, OpenAIServer
from tests.support.servers import (
    ANONYMOUS,
    CHAT,
    HELLO,
    GatewayServer,
    execute,
    llama_server,
    scripted,
    sse,
    wait_until,
    write_ini,
)

pytestmark = pytest.mark.slow

PLAIN = "Qwen-Qwen2.5-7B-Instruct"
REPLY = " ".join(f"word{number}" for number in range(20))
KEYS = """
free: {key: free-key}
few: {key: few-key, requests-per-minute: 4}
brief: {key: brief-key, tokens-per-minute: 5}
single: {key: single-key, concurrency: 1}
narrow: {key: narrow-key, models: [front]}
"""
ENDLESS = {"model": "endless", "messages": HELLO, "stream": True, "temperature": 0}


def key(name):
    return {"authorization": f"Bearer {name}-key"}


def ask(node, name, model="shared"):
    return node.http.post(
        CHAT, json={"model": model, "messages": HELLO, "temperature": 0}, headers=key(name)
    )


@contextmanager
def cluster(tmp_path_factory, redis):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "keys.yaml").write_text(KEYS)
    env = {
        "LLAMA_GATEWAY_REDIS_URL": redis.url,
        "LLAMA_GATEWAY_KEYS_FILE": str(folder / "keys.yaml"),
    }
    endless = {
        "model": scripted(folder, "endless", REPLY, PLAIN, loop=True),
        "ctx-size": 65536,
        "stop-loops": "false",
    }
    with ExitStack() as stack:
        worker = llama_server(scripted(folder, "a", REPLY, PLAIN))
        stack.enter_context(worker)
        shared = {"shared": {"url": worker.url, "alias": "nickname"}}
        presets = [{"front": {"url": worker.url}}, shared | {"endless": endless}, shared, shared]
        started = []
        for sections in presets:
            preset = write_ini(tmp_path_factory.mktemp("node"), sections)
            # Forked gateways share the seed of Python's `hash`, which real nodes do not.
            node = GatewayServer(preset, "--hang-seconds", "2", env=env, start=execute)
            started.append(stack.push(node))
        for node in started:
            node.__enter__().http.headers.update(key("free"))
        for node in started:
            wait_until(lambda node=node: node.log.read_text().count("found a gateway") == 3)
        wait_until(lambda: all(len(node.models()) == 3 for node in started))
        yield started


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, shared_redis):
    with cluster(tmp_path_factory, shared_redis) as started:
        yield started


@pytest.fixture
def own_nodes(tmp_path_factory, redis):
    """For a test that breaks its cluster."""
    with cluster(tmp_path_factory, redis) as started:
        yield started


def served(node):
    return node.metric("time_to_first_token_seconds_count", model="shared")


def test_a_model_on_one_answers_through_another(nodes):
    front = nodes[0]
    assert front.models()["shared"]["aliases"] == ["nickname"]
    assert summary(front.chat("shared"))["content"] == REPLY
    assert summary(front.chat("NickName", stream=True))["content"] == REPLY
    assert front.chat("nowhere").status_code == 404
    assert front.chat("shared", messages=5).status_code == 400
    assert ask(front, "narrow", "nickname").json()["error"]["code"] == "model_not_allowed"


def test_ollamas_names_work_for_a_model_on_another_node(nodes):
    http = nodes[0].http
    assert "shared:latest" in [tag["model"] for tag in http.get("/api/tags").json()["models"]]
    assert http.get("/v1/models/shared:latest").json()["id"] == "shared"
    body = {"model": "shared:latest", "messages": HELLO, "stream": False}
    for route in ("show", "pull", "chat"):
        assert http.post(f"/api/{route}", json=body).status_code == 200, route


def test_a_stored_response_is_known_to_every_node(nodes):
    first, second, third, _ = (node.openai("free-key").responses for node in nodes)
    made = first.create(model="shared", input="Go.")
    later = second.create(model="front", input=[*HELLO, {"id": made.output[0].id}, *HELLO])
    assert later.usage.input_tokens > made.usage.input_tokens + len(REPLY) // 4
    assert third.retrieve(made.id).output_text == made.output_text
    third.delete(made.id)
    assert nodes[1].http.get(f"/v1/responses/{made.id}").status_code == 404


def test_a_conversation_stays_on_its_node(nodes):
    opening = [{"role": "user", "content": "Stay."}]
    counts = [served(node) for node in nodes[1:]]
    for node in nodes:
        later = [
            *opening,
            {"role": "assistant", "content": "Yes."},
            {"role": "user", "content": node.url},
        ]
        assert node.chat("shared", later).status_code == 200

    def gains():
        return [served(node) - count for node, count in zip(nodes[1:], counts, strict=True)]

    wait_until(lambda: sum(gains()) >= 4)
    assert max(gains()) == 4


def test_one_limit_holds_across_nodes(nodes):
    assert [ask(nodes[turn % 2], "few").status_code for turn in range(6)] == [200] * 4 + [429] * 2
    assert [ask(node, "brief").status_code for node in nodes[:3]] == [200, 429, 429]
    with nodes[0].http.stream("POST", CHAT, json=ENDLESS, headers=key("single")) as response:
        assert response.status_code == 200
        assert ask(nodes[1], "single").status_code == 429
    wait_until(lambda: ask(nodes[1], "single").status_code == 200)
    wait_until(lambda: nodes[1].metric("requests_total", model="endless", outcome="cancelled") == 1)
    wait_until(lambda: nodes[1].metric("worker_busy_slots") == 0)


def test_signed_claims_open_only_the_request_that_they_were_made_for(nodes, shared_redis):
    node, body = nodes[1], json.dumps({"model": "shared", "messages": HELLO}).encode()
    with Redis.from_url(shared_redis.url) as redis:
        entry = redis.hget("llama-gateway:nodes", node.url).partition(b".")[2]
    admin, nonce = Caller("ops", "id", admin=True), json.loads(entry)["nonce"]

    def status(request_id, path=CHAT, made_for=CHAT, sent=body, caller=admin, nonce=nonce):
        claims = Claims(caller, request_id, f"POST {made_for}?", hashlib.sha256(body).hexdigest())
        headers = {PEER_HEADER: PeerAuth("").sign(claims, nonce), "authorization": ""}
        return node.http.post(path, content=sent, headers=headers).status_code

    assert [status("once"), status("once")] == [200, 401]
    assert status("forged", nonce="a guess") == 401
    assert status("other route", path="/apply-template") == 401
    assert status("other body", sent=body.replace(b"Go.", b"No.")) == 401
    assert status("admin route", path="/admin/capture", made_for="/admin/capture") == 401
    assert status("from a node with no keys", caller=Caller(admin=True)) == 401


def test_a_hop_keeps_its_query_and_a_large_body(nodes):
    body = json.dumps({"model": "shared", "content": "ab"}) + " " * (3 << 20)
    assert nodes[0].http.post("/tokenize/?note=%C3%A9+a%2Fb&x=[1]", content=body).json()["tokens"]


@contextmanager
def load_on(node):
    """Yields a function that waits for more whole answers. Only a begun stream may fail."""
    outcomes, done = Counter(), threading.Event()

    def client(number):
        while not done.is_set():
            response = node.chat(
                "shared", [{"role": "user", "content": str(number)}], stream=number % 2 == 1
            )
            if response.status_code != 200:
                outcomes[response.text] += 1
            elif number % 2 and "error" in sse(response.text)[-1]:
                outcomes["broke off"] += 1
            else:
                outcomes[summary(response)["content"]] += 1

    def more_answers():
        target = outcomes[REPLY] + 12
        wait_until(lambda: outcomes[REPLY] >= target)

    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(client, number) for number in range(4)]
        try:
            more_answers()
            yield more_answers
        finally:
            done.set()
        for finished in clients:
            finished.result()
    assert outcomes.keys() <= {REPLY, "broke off"} and outcomes["broke off"] <= 4, outcomes


def test_losing_redis_fails_no_request(own_nodes, redis):
    nodes = own_nodes
    with load_on(nodes[0]) as more_answers:
        redis.kill()
        more_answers()
        wait_until(lambda: all("Redis is away" in node.log.read_text() for node in nodes))
        joins = [node.log.read_text().count("joined the cluster") for node in nodes]
        redis.start()
        for node, before in zip(nodes, joins, strict=True):
            wait_until(
                lambda node=node, before=before: (
                    node.log.read_text().count("joined the cluster") > before
                )
            )
        more_answers()
    assert [ask(nodes[turn % 2], "few").status_code for turn in range(5)] == [200] * 4 + [429]
    assert not any(redis.password in node.log.read_text() for node in nodes)


def test_losing_nodes_fails_no_request_that_had_not_begun(own_nodes):
    front, killed, frozen, _ = own_nodes
    try:
        with (
            load_on(front) as more_answers,
            front.http.stream("POST", CHAT, json=ENDLESS) as stream,
        ):
            killed.process.kill()
            first, *_, last = sse(stream.read().decode())
            assert last["error"]["code"] == "node_lost"
            assert first["id"].endswith(stream.headers["x-request-id"])
            more_answers()
            frozen.process.send_signal(signal.SIGSTOP)
            more_answers()
        wait_until(lambda: "endless" not in front.models())
    finally:
        frozen.process.kill()


def test_a_hop_follows_the_other_nodes_scheme_and_prefix(tmp_path_factory, redis):
    certificate, private = self_signed(tmp_path_factory.mktemp("site"))
    env = {"LLAMA_GATEWAY_REDIS_URL": redis.url, "SSL_CERT_FILE": str(certificate)}
    flags = ["--ssl-cert-file", certificate, "--ssl-key-file", private]
    with ExitStack() as stack:
        for name in ("back", "front"):
            folder = tmp_path_factory.mktemp(name)
            preset = write_ini(folder, {name: {"model": scripted(folder, name, REPLY, PLAIN)}})
            node = GatewayServer(preset, *flags, "--api-prefix", f"/{name}", env=env)
            node.http.base_url = f"https://127.0.0.1:{node.port}/{name}"
            stack.enter_context(node)
        wait_until(lambda: "back" in node.models())
        assert node.chat("back").json()["choices"][0]["message"]["content"] == REPLY


class Failing(Handler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.bodies.append(self.path)
        self.send(502, b"{}")


def test_with_no_keys_a_hop_shows_logs_only_to_an_admin_and_sends_audio_once(
    tmp_path_factory, redis
):
    env = {"LLAMA_GATEWAY_REDIS_URL": redis.url}
    with ExitStack() as stack:
        hosted = stack.enter_context(OpenAIServer([{"id": "voice"}]))
        hosted.RequestHandlerClass = Failing
        voice = {"voice": {"url": hosted.url}}
        broken = {"broken": {"cmd": "sh -c 'echo error: for admins && exit 1' ${PORT}"}}
        for sections in (voice | broken, voice, {"front": {"url": hosted.url}}):
            preset = write_ini(tmp_path_factory.mktemp("node"), sections)
            front = stack.enter_context(GatewayServer(preset, env=env))
        wait_until(lambda: front.log.read_text().count("found a gateway") == 2)
        wait_until(lambda: "broken" in front.models())

        body = {"model": "broken", "messages": HELLO}
        assert "for admins" in front.http.post(CHAT, json=body).text
        refusal = front.http.post(CHAT, json=body, headers=ANONYMOUS)
        assert "broken" in refusal.text and "for admins" not in refusal.text
        assert "for admins" not in wait_until(
            lambda: front.models()["broken"]["status"].get("error")
        )

        assert front.http.post("/v1/audio/speech", json={"model": "voice"}).status_code == 502
        assert hosted.bodies == ["/v1/audio/speech"]
