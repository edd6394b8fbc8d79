"""With no keys, only the admin token makes an admin."""

import re
import stat

import pytest
from click.testing import CliRunner

from gateway.access.token_file import TokenFile, find_token
from gateway.app import create_app
from gateway.cli.main import main
from gateway.core import Gateway
from gateway.presets.catalog import Catalog
from gateway.settings import Settings, state_folder
from tests.support.servers import ANONYMOUS, GatewayServer, scripted, wait_until, write_ini


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("token")
    return write_ini(folder, {"a": {"model": scripted(folder, "a", "Hi.", "Qwen3-Coder")}})


@pytest.fixture(scope="module")
def gateway(preset):
    with GatewayServer(preset) as server:
        yield server


def command(url, *words, **env):
    return CliRunner().invoke(main, [*words, "--url", url], env=env)


def console_link(gateway):
    return wait_until(lambda: re.search(r"Console: (\S+)", gateway.log.read_text()))[1]


def test_without_the_token_just_the_routes_with_text_logs_or_paths_are_refused(gateway):
    calls = {
        (method, re.sub(r"\{.*\}", "x", route.path))
        for route in create_app(Gateway(Settings(), Catalog())).routes
        for method in route.methods - {"OPTIONS"}
    }

    def refused(headers):
        for method, path in calls:
            # The answer of /models/sse never ends.
            with gateway.http.stream(method, path, headers=headers) as response:
                if response.status_code in (401, 403):
                    yield method, path

    for_admins = {call for call in calls if call[1].startswith(("/admin", "/upstream"))}
    assert {("POST", "/admin/capture"), ("GET", "/upstream/x")} < for_admins
    assert set(refused(ANONYMOUS)) == for_admins
    assert set(refused({"x-api-key": gateway.token[:-1]})) == for_admins
    assert set(refused({"x-api-key": gateway.token})) == set()


def test_the_token_is_sent_as_any_key_is_and_a_browser_is_asked_for_it(gateway):
    get, path = gateway.http.get, "/upstream/a/slots"
    assert get(path, headers=ANONYMOUS | {"authorization": f"Bearer {gateway.token}"}).is_success
    asked = get(path, headers=ANONYMOUS | {"accept": "text/html"})
    assert (asked.status_code, asked.headers["www-authenticate"][:5]) == (401, "Basic")
    assert get(path, headers=ANONYMOUS, auth=("", gateway.token)).is_success


def test_anyone_loads_and_unloads_but_only_an_admin_downloads(gateway):
    def post(path, **body):
        return gateway.http.post(path, json={"model": "a"} | body, headers=ANONYMOUS)

    assert post("/models/load", wait=True).is_success and gateway.loaded() == {"a"}
    assert post("/models/unload", wait=True).is_success and not gateway.loaded()
    assert post("/api/generate").json()["done_reason"] == "load"
    assert post("/api/generate", keep_alive=0).json()["done_reason"] == "unload"
    wait_until(lambda: not gateway.loaded())
    assert post("/api/pull", model="hf.co/org/repo").status_code == 403


def test_only_the_owners_file_and_the_consoles_link_hold_the_token(gateway):
    file = TokenFile(state_folder(), "127.0.0.1", gateway.port).path
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert console_link(gateway) == f"{gateway.url}/#token={file.read_text().strip()}"
    assert gateway.chat("a").is_success
    assert gateway.log.read_text().count(gateway.token) == 1
    (worker,) = gateway.workers()
    assert gateway.token not in str([worker.cmdline(), worker.environ()])


def test_commands_find_the_token_and_another_users_do_not(gateway, tmp_path):
    by_name = f"http://localhost:{gateway.port}"
    assert command(by_name, "token").stdout == f"{gateway.token}\n"
    assert command(by_name, "ps", LLAMA_GATEWAY_API_KEY="for-a-client").exit_code == 0
    elsewhere = {"LLAMA_GATEWAY_STATE_DIR": str(tmp_path)}
    assert "needs the admin token" in command(gateway.url, "requests", **elsewhere).stderr
    assert "has no admin token" in command(gateway.url, "token", **elsewhere).stderr


def test_each_gateway_and_each_start_has_its_own_token(gateway, preset):
    with GatewayServer(preset, "--host", "0.0.0.0") as first:
        assert "no API key" in first.log.read_text()
        assert [command(each.url, "ps").exit_code for each in (gateway, first)] == [0, 0]
        assert not first.http.get("/admin/workers", headers={"x-api-key": gateway.token}).is_success
    assert not TokenFile(state_folder(), "0.0.0.0", first.port).path.exists()
    with GatewayServer(preset, port=first.port) as second:
        assert command(second.url, "ps").exit_code == 0
        assert not second.http.get("/admin/workers", headers={"x-api-key": first.token}).is_success
        second.process.kill()
    with GatewayServer(preset, "--api-key", "user", port=first.port) as keyed:
        assert keyed.token is None and console_link(keyed) == f"{keyed.url}/"
        assert keyed.http.get("/v1/models", headers={"x-api-key": second.token}).status_code == 401


def test_a_state_folder_that_cannot_be_written_stops_nothing(preset):
    env = {"LLAMA_GATEWAY_STATE_DIR": str(preset / "under-a-file")}
    with GatewayServer(preset, env=env) as gateway:
        token = console_link(gateway).partition("#token=")[2]
        assert "cannot write the admin token" in gateway.log.read_text()
        assert command(gateway.url, "ps", LLAMA_GATEWAY_ADMIN_KEY=token, **env).exit_code == 0


@pytest.mark.parametrize(
    ("listener", "server", "port", "client", "is_sent"),
    [
        ("127.0.0.1", "127.0.0.1", 8080, "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.1", 8081, "127.0.0.1", False),
        ("127.0.0.1", "::1", 8080, "::1", False),
        ("127.0.0.1", "192.0.2.1", 8080, "192.0.2.1", False),
        ("0.0.0.0", "192.0.2.1", 8080, "192.0.2.1", True),
        ("0.0.0.0", "192.0.2.2", 8080, "192.0.2.1", False),
        ("0.0.0.0", "::1", 8080, "::1", False),
        ("::", "127.0.0.1", 8080, "127.0.0.1", True),
    ],
)
def test_a_token_goes_only_to_its_own_gateway(tmp_path, listener, server, port, client, is_sent):
    TokenFile(tmp_path, listener, 8080).write("secret")
    assert find_token(tmp_path, server, port, client) == ("secret" if is_sent else None)


def test_a_gateway_that_ends_leaves_its_successors_token(tmp_path):
    file = TokenFile(tmp_path, "127.0.0.1", 8080)
    file.write("old")
    file.path.chmod(0o644)
    file.write("new")
    file.remove("old")
    assert (file.read(), stat.S_IMODE(file.path.stat().st_mode)) == ("new", 0o600)
