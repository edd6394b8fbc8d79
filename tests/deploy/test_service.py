"""The systemd unit, and the gateway behind a real nginx."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from backends.spec import WorkerSpec
from gateway.settings import Settings
from tests.deploy.stack import ROOT
from tests.support.certificates import self_signed
from tests.support.ports import free_port
from tests.support.servers import (
    CHAT,
    HELLO,
    GatewayServer,
    Server,
    scripted,
    wait_until,
    write_ini,
)

pytestmark = pytest.mark.slow

UNIT = ROOT / "deploy/systemd/llama-gateway.service"
RECIPE = ROOT / "deploy/nginx/llama-gateway.conf"
PLAIN = "{% for message in messages %}{{ message.content }}{% endfor %}"


def program(*names):
    folders = f"{os.environ['PATH']}:/usr/sbin"
    found = next(filter(None, (shutil.which(name, path=folders) for name in names)), None)
    if not found and not os.environ.get("CI"):
        pytest.skip(f"needs {names[0]} on PATH")
    return found


def test_the_unit_is_valid_and_leaves_time_to_drain():
    argv = [program("systemd-analyze"), "verify", UNIT]
    verdict = subprocess.run(argv, capture_output=True, text=True)
    # A misspelt key is only a warning.
    assert verdict.returncode == 0 and UNIT.name not in verdict.stderr, verdict.stderr
    keys = dict(re.findall(r"(?m)^(\w+)=(.*)", UNIT.read_text()))
    defaults = Settings()
    needed = defaults.drain_seconds + defaults.slot_save_seconds + WorkerSpec("any").stop_timeout
    assert keys["KillMode"] == "mixed" and int(keys["TimeoutStopSec"]) > needed
    for name in re.findall(r"Environment=LLAMA_GATEWAY_(\w+)", UNIT.read_text()):
        assert name.lower() in Settings.model_fields


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    sections = {
        "qwen": {"model": scripted(folder, "qwen", "Hm.\n</think>\n\nHi.")},
        "unending": {
            "model": scripted(folder, "unending", "On and on. ", PLAIN, loop=True),
            "ctx-size": 65536,
            "stop-loops": "false",
        },
    }
    flags = ["--api-prefix", "/llm", "--allowed-hosts", "llm.example"]
    server = GatewayServer(write_ini(folder, sections), *flags)
    server.http.base_url = f"{server.url}/llm"
    with server:
        yield server


@contextmanager
def nginx(folder, site, port, scheme):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log {folder}/access.log; {paths}\n{site} }}"
    )
    argv = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    proxy = Server(argv, folder / "log", port=port)
    proxy.http.base_url = f"{scheme}://127.0.0.1:{port}/llm"
    with proxy:
        proxy.access_log = folder / "access.log"
        yield proxy


@pytest.fixture(scope="module")
def recipe(gateway, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("recipe"), free_port()
    certificate, key = self_signed(folder)
    site = RECIPE.read_text()
    for example, ours in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/llm.example/fullchain.pem": str(certificate),
        "/etc/ssl/llm.example/privkey.pem": str(key),
        "http://127.0.0.1:8080": gateway.url,
    }.items():
        assert example in site
        site = site.replace(example, ours)
    with nginx(folder, site, port, "https") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def bare(gateway, tmp_path_factory):
    port = free_port()
    site = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {gateway.url}; }} }}"
    with nginx(tmp_path_factory.mktemp("bare"), site, port, "http") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def silent(gateway, tmp_path_factory):
    """It speaks HTTP/1.1 and adds no header, so nothing tells its clients from local ones."""
    port = free_port()
    location = f"proxy_pass {gateway.url}; proxy_http_version 1.1;"
    site = f"server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}"
    with nginx(tmp_path_factory.mktemp("silent"), site, port, "http") as proxy:
        yield proxy


def test_tokens_arrive_while_the_answer_runs(recipe, gateway):
    body = {"model": "unending", "messages": HELLO, "stream": True, "temperature": 0}
    with recipe.http.stream("POST", CHAT, json=body) as answer:
        lines = answer.iter_lines()
        assert any('"content"' in line for line in lines)
        assert gateway.metric("requests_total", model="unending") == 0


def test_a_body_far_over_nginxs_own_limit_passes(recipe):
    body = json.dumps({"model": "qwen", "messages": HELLO, "temperature": 0}) + " " * (20 << 20)
    answer = recipe.http.post(CHAT, content=body, headers={"content-type": "application/json"})
    assert answer.json()["choices"][0]["message"]["content"] == "Hi."


@pytest.mark.parametrize("proxy", ["recipe", "bare", "silent"])
def test_a_proxys_client_is_an_admin_only_with_the_token(request, gateway, proxy):
    http = request.getfixturevalue(proxy).http
    paths = ("/admin/requests", "/admin/logs?model=qwen", "/upstream/qwen/slots")
    refusals = [*map(http.get, paths), http.post("/admin/capture", json={"capture": True})]
    assert [refusal.json()["error"]["code"] for refusal in refusals] == ["admin_only"] * 4
    assert http.get("/admin/requests", auth=("", gateway.token)).json()["capture"] is False
    assert http.post("/models/load", json={"model": "qwen", "wait": True}).is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://llm.example:3000"},
        {"origin": "http://rebound.example", "x-llama-gateway-console": "1"},
        {"origin": "null", "x-llama-gateway-console": "1"},
        {"origin": "https://other.example", "sec-fetch-site": "cross-site"},
    ],
)
def test_other_pages_stay_out_behind_a_proxy(bare, headers):
    assert bare.http.post(CHAT, json={}, headers=headers).status_code == 403


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    flags = ["--host-resolver-rules=MAP llm.example 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.mark.parametrize(
    ("proxy", "site"),
    [
        ("recipe", "https://llm.example"),
        ("bare", "http://localhost"),
        ("bare", "http://llm.example"),
    ],
)
def test_the_console_chats(request, browser, proxy, site):
    page = browser.new_page(ignore_https_errors=True)
    page.goto(f"{site}:{request.getfixturevalue(proxy).port}/llm")
    expect(page.locator("#limited")).to_be_visible(timeout=30_000)
    page.get_by_role("link", name="Playground").click()
    page.locator("#model").select_option("qwen")
    page.locator("#thinking").select_option("on")
    page.get_by_label("Message", exact=True).fill("Go.")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("Hi.", timeout=30_000)
    page.close()


def test_the_banners_link_opens_the_console_and_its_token_reaches_no_log(browser, gateway, silent):
    link = wait_until(lambda: re.search(r"Console: (\S+)", gateway.log.read_text()))[1]
    page = browser.new_page()
    page.goto(link.replace(gateway.url, silent.url))
    for _ in range(2):
        expect(page.get_by_role("button", name="Log qwen")).to_be_visible(timeout=30_000)
        assert page.url == f"{silent.url}/llm/#models"
        page.reload()
    page.close()
    logged = silent.access_log.read_text()
    assert "/llm/admin/workers" in logged and gateway.token not in logged
