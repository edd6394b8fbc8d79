"""Workers that the user's own command line starts, and the routes that reach a worker as it is."""

import json
import shlex
import signal

import psutil
import pytest

from tests.support import lab
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini


def command(folder, *flags):
    model = scripted(folder, "own", "Hm.\n</think>\n\nMine.")
    words = [lab.llama_server(lab.NEW_BUILD), "-m", model, "-c", 2048, "-t", 1, *flags]
    return shlex.join(map(str, words)) + " --port ${PORT}"


def in_a_container(folder):
    """As with Docker, the server is no child of the command, and only `cmd-stop` ends it."""
    start, pid = folder / "start.sh", folder / "pid"
    line = command(folder).replace("${PORT}", "$1")
    start.write_text(f"setsid {line} & echo $! > {pid}\nexec sleep 1000\n")
    return {"cmd": f"sh {start} ${{PORT}}", "cmd-stop": f"pkill -F {pid}"}, pid


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    contained, pid_file = in_a_container(folder)
    sections = {
        "org/own": {"cmd": command(folder, "--slots"), "memory": "300MiB"},
        "contained": contained,
        "plain": {"model": scripted(folder, "plain", "Hm.\n</think>\n\nPlain.")},
        "failing": {"cmd": "ls /no/such/${PORT}"},
        "huge": {"cmd": "true ${PORT}", "memory": "900TiB"},
    }
    with GatewayServer(write_ini(folder, sections), "--models-max", "1") as server:
        server.pid_file = pid_file
        yield server


def said(response):
    return response.json()["choices"][0]["message"]["content"]


def replica(gateway, name):
    workers = gateway.http.get("/admin/workers").json()["workers"]
    return next(worker for worker in workers if worker["worker"] == name)


def test_a_command_is_swapped_out_and_leaves_no_process(gateway):
    assert said(gateway.chat("org/own")) == "Mine."
    own = replica(gateway, "org/own")
    assert own["memory_bytes"] == {"host": 300 << 20}
    assert said(gateway.chat("contained")) == "Mine."
    pids = [own["pid"], replica(gateway, "contained")["pid"], int(gateway.pid_file.read_text())]
    assert said(gateway.chat("plain")) == "Plain."
    wait_until(lambda: all(map(has_ended, pids)))


def test_a_command_that_dies_is_started_again(gateway):
    gateway.chat("org/own").raise_for_status()
    psutil.Process(replica(gateway, "org/own")["pid"]).kill()
    assert said(gateway.chat("org/own")) == "Mine."


def test_a_failure_to_start_gives_its_cause(gateway):
    assert "No such file" in gateway.chat("failing").text
    assert gateway.chat("huge").json()["error"]["code"] == "model_too_large"


def test_cmd_stop_runs_when_the_gateway_is_killed(tmp_path):
    contained, pid_file = in_a_container(tmp_path)
    with GatewayServer(write_ini(tmp_path, {"contained": contained})) as gateway:
        gateway.chat("contained").raise_for_status()
        gateway.process.send_signal(signal.SIGKILL)
        wait_until(lambda: has_ended(int(pid_file.read_text())))


@pytest.mark.parametrize("name", ["org/own", "plain"])
def test_upstream_reaches_the_workers_own_routes(gateway, name):
    http, root = gateway.http, f"/upstream/{name}"
    assert http.get(f"{root}/lora-adapters").json() == []
    assert http.get(f"{root}/slots").json()[0]["id"] == 0
    body = {"prompt": "a", "n_predict": 2, "stream": True}
    assert http.post(f"{root}/completion", json=body).text.startswith("data: {")
    assert http.get(f"{root}/nothing").status_code == 404
    assert http.get(root, follow_redirects=True).url.path == f"{root}/"


def test_status_changes_are_streamed_and_do_not_hold_up_a_stop(tmp_path):
    preset = write_ini(tmp_path, {"m": {"model": scripted(tmp_path, "m", "Hi.")}})
    with GatewayServer(preset, "--drain-seconds", "600") as gateway:
        with gateway.http.stream("GET", "/models/sse") as stream:
            events = (json.loads(line[5:]) for line in stream.iter_lines() if "data:" in line)
            gateway.http.post("/models/load", json={"model": "m"})
            statuses = [next(events)["data"]["status"] for _ in range(2)]
            assert statuses == ["loading", "loaded"]
            gateway.process.terminate()
            assert list(events) == []
        assert gateway.process.wait(40) == 0
