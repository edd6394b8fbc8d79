"""`requests` and `why` after the gateway has stopped or been killed."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(tmp_path):
    model = scripted(tmp_path, "m", "Hm.\n</think>\n\nHello.")
    broken = {"model": model, "cache-type-v": "q8_0", "flash-attn": "off", "fallback": "m"}
    preset = write_ini(tmp_path, {"m": {"model": model, "alias": "any-*"}, "broken": broken})

    def start(*flags, port=None, state=tmp_path / "state"):
        env = {"LLAMA_GATEWAY_STATE_DIR": str(state)}
        server = GatewayServer(preset, "--admin-key", "boss", *flags, env=env, port=port)
        server.http.headers["x-api-key"] = "boss"
        return server

    return start


def run(gateway, *words):
    env = {"LLAMA_GATEWAY_URL": gateway.url, "LLAMA_GATEWAY_ADMIN_KEY": "boss"}
    return CliRunner().invoke(main, words, env=env).output


def listed(gateway, *flags):
    report = json.loads(run(gateway, "requests", "--json", *flags))
    return [each["id"] for each in report["requests"]]


def query(tmp_path, statement, *values):
    (file,) = (tmp_path / "state/requests").glob("*.sqlite")
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_failures_are_explained_after_a_restart_and_no_text_is_on_disk(serve, tmp_path):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "SECRET"}}}
    with serve("--capture") as first:
        answers = [
            first.chat("any-SECRET", [{"role": "user", "content": "SECRET"}]),
            first.chat("broken"),
            first.chat("SECRET"),
            first.chat("m", response_format=schema),
            first.http.get("/SECRET"),
            first.http.post("/upstream/m/SECRET", json={}),
            first.http.post("/v1/messages", json={"model": "SECRET"}, headers={"x-api-key": "no"}),
        ]
        ids = [answer.headers["x-request-id"] for answer in answers]
        explained = run(first, "why", ids[0])
        assert all("SECRET" in run(first, "why", id) for id in ids[2:])
    (file,) = (tmp_path / "state/requests").iterdir()
    assert b"SECRET" not in file.read_bytes() and b"Hello" not in file.read_bytes()
    with serve(port=first.port) as second, serve() as neighbour:
        assert listed(second) == ids[::-1] and listed(neighbour) == []
        assert run(second, "why", ids[0][:8]) == explained
        assert "broken, which could not answer: Cannot load" in run(second, "why", ids[1])
        assert "No model had the name" in run(second, "why", ids[2])


def test_yesterdays_slow_request_and_a_running_one_outlast_a_kill(serve, tmp_path):
    with serve() as first, ThreadPoolExecutor() as threads:
        slow = first.chat("m").headers["x-request-id"]
        quick = first.chat("m").headers["x-request-id"]
        (worker,) = first.workers()
        worker.suspend()
        threads.submit(first.chat, "m")
        in_prompt = "SELECT id FROM requests WHERE json_extract(record, '$.phase') = 'prompt'"
        ((running,),) = wait_until(lambda: query(tmp_path, in_prompt))
        assert listed(first) == [quick, slow]
        first.process.kill()
    yesterday = datetime.now().astimezone() - timedelta(days=1)
    query(
        tmp_path,
        "UPDATE requests SET ended = ?, seconds = 79, "
        "record = json_set(record, '$.time', ?, '$.seconds', 79) WHERE id = ?",
        *(yesterday.timestamp(), yesterday.isoformat(), slow),
    )
    with serve(port=first.port) as second:
        assert listed(second, "--since", "2d", "--slower-than", "70") == [slow]
        assert listed(second, "--since", "12h") == [running, quick]
        assert f"{yesterday:%Y-%m-%d %H:%M:%S}" in run(second, "requests")
        said = run(second, "why", slow)
        assert f"ended on {yesterday:%Y-%m-%d}" in said and "answered in 79.0 s" in said
        said = run(second, "why")
        assert "the gateway was killed" in said and "was reading its prompt" in said
        assert "give an age such as" in run(second, "requests", "--since", "lately")
        assert "last" in second.http.get("/admin/requests?last=-1").json()["error"]["message"]


def test_a_folder_that_cannot_be_made_fails_nothing_and_is_reported(serve, tmp_path):
    obstacle = tmp_path / "state"
    obstacle.touch()
    with serve() as gateway:
        id = gateway.chat("m").raise_for_status().headers["x-request-id"]
        wait_until(lambda: "cannot be written" in run(gateway, "requests"))
        assert "was answered" in run(gateway, "why")
        obstacle.unlink()
        wait_until(lambda: "cannot be written" not in run(gateway, "requests"))
        assert query(tmp_path, "SELECT id FROM requests") == [(id,)]
