"""The Redis of Compose and of Kubernetes, run natively with its own command."""

import os
import subprocess
from contextlib import contextmanager

import pytest
import yaml
from redis import AuthenticationError, Redis

from tests.deploy.stack import ROOT, compose_redis, running, services
from tests.support.ports import free_port
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini
from tests.support.tools import conda_tool

pytestmark = pytest.mark.slow

PLAIN = "{% for message in messages %}{{ message.content }}{% endfor %}"


def container(file):
    manifest = next(yaml.safe_load_all((ROOT / "deploy/kubernetes" / file).read_text()))
    return manifest["spec"]["template"]["spec"]["containers"][0]


def expanded(words, of):
    """As Kubernetes expands them. Each secret's value is its key's name."""
    for variable in of["env"]:
        if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
            words = [word.replace(f"$({variable['name']})", secret["key"]) for word in words]
    return words


@contextmanager
def from_compose(folder, port):
    stack = services()
    with compose_redis(stack, folder, port):
        url = stack["gateway"]["environment"]["LLAMA_GATEWAY_REDIS_URL"]
        yield url.replace("/run/redis", str(folder)), (folder / "password").read_text().strip()


@contextmanager
def from_kubernetes(folder, port):
    redis, gateway = container("redis.yaml"), container("gateway.yaml")
    program, *flags = expanded(redis["args"], redis)
    argv = [conda_tool("redis-server", program), *flags, "--bind", "127.0.0.1", "--port", str(port)]
    (url,) = [each["value"] for each in gateway["env"] if each["name"].endswith("REDIS_URL")]
    with running(argv, folder / "redis.log"):
        wait_until(lambda: "Ready to accept" in (folder / "redis.log").read_text())
        yield expanded([url], gateway)[0], "redis-key"


@pytest.mark.parametrize("shipped", [from_compose, from_kubernetes])
def test_it_has_a_password_and_stored_responses_cost_no_rate_limit(tmp_path, shipped):
    port, keys = free_port(), tmp_path / "keys.yaml"
    keys.write_text("few: {key: few, requests-per-minute: 2}\nbulk: {key: bulk}")
    preset = write_ini(tmp_path, {"m": {"model": scripted(tmp_path, "m", "Hi.", PLAIN)}})
    with shipped(tmp_path, port) as (url, password), Redis(port=port, password=password) as redis:
        with pytest.raises(AuthenticationError), Redis(port=port) as stranger:
            stranger.ping()
        # Less memory than is shipped, so that a few responses are more than it holds.
        redis.config_set("maxmemory", "16mb")
        env = {"LLAMA_GATEWAY_REDIS_URL": url.replace("redis:6379", f"127.0.0.1:{port}")}
        with GatewayServer(preset, "--keys-file", keys, env=env) as gateway:
            wait_until(lambda: "joined the cluster" in gateway.log.read_text())

            def respond(key, **fields):
                body = {"model": "m", "input": "Go."} | fields
                return gateway.http.post("/v1/responses", json=body, headers={"x-api-key": key})

            early = [respond("few").json()["id"] for _ in range(2)]
            flood = [respond("bulk", metadata={"pad": "x" * 900_000}) for _ in range(30)]
            assert sum(len(each.content) for each in flood) > 24 << 20
            assert respond("few").status_code == 429
            kept = [("few", early[0]), *(("bulk", flood[n].json()["id"]) for n in (0, -1))]
            assert [
                gateway.http.get(f"/v1/responses/{id}", headers={"x-api-key": key}).status_code
                for key, id in kept
            ] == [200, 404, 200]
            assert redis.hlen("llama-gateway:nodes") == 1
            assert redis.info("stats")["evicted_keys"] == 0
            assert "Redis refused" not in gateway.log.read_text()
            assert password not in gateway.log.read_text()


def test_a_gateway_follows_composes_redis_to_a_new_password(tmp_path):
    port, chosen = free_port(), 'my "own" \\ $pass/word'
    url = f"redis://127.0.0.1:{port}?password_file={tmp_path}/password"
    preset = write_ini(tmp_path, {"m": {"model": tmp_path / "unused.gguf"}})
    passwords = []
    with GatewayServer(preset, env={"LLAMA_GATEWAY_REDIS_URL": url}) as gateway:
        log = gateway.log.read_text
        for start, password in enumerate(["", "", chosen], 1):
            stack = services()
            stack["redis"]["environment"]["REDIS_PASSWORD"] = password
            wait_until(lambda start=start: log().count("Redis is away") >= start)
            joins = log().count("joined the cluster")
            with compose_redis(stack, tmp_path, port):
                wait_until(lambda joins=joins: log().count("joined the cluster") > joins)
                passwords.append((tmp_path / "password").read_text().removesuffix("\n"))
                assert is_healthy(stack, tmp_path, port)
    assert len(set(passwords)) == 3 and len(passwords[0]) == 48 and passwords[2] == chosen


def is_healthy(stack, folder, port):
    _, check = stack["redis"]["healthcheck"]["test"]
    program = f"{conda_tool('redis-server', 'redis-cli')} -p {port}"
    check = check.replace("$$", "$").replace("/run/redis", str(folder))
    argv = ["sh", "-c", check.replace("redis-cli", program)]
    return subprocess.run(argv, capture_output=True, env={"PATH": os.defpath}).stdout == b"PONG\n"
