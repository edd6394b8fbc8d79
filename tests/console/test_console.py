"""The console in Chromium, against a real gateway."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, wait_until, write_ini

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ADMIN = {"x-api-key": "secret-ops"}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    preset = write_ini(
        folder, {"qwen": {"model": scripted(folder, "qwen", f"Pondering.\n</think>\n\n{MARKUP}")}}
    )
    with GatewayServer(
        preset, "--admin-key", "secret-ops", "--api-key", "secret-user", "--capture"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def visit(gateway):
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    errors = []

    def open_page(key, **options):
        page = browser.new_page(http_credentials={"username": "", "password": key}, **options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        assert "default-src 'none'" in page.goto(gateway.url).headers["content-security-policy"]
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        yield open_page
    assert not errors


def chat(page):
    page.get_by_role("link", name="Playground").click()
    expect(page.locator("#model")).to_have_value("qwen")
    page.locator("#thinking").select_option("on")
    page.get_by_label("Message", exact=True).fill("Say <i>it</i>.")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text(MARKUP)
    expect(page.locator("#thread details")).to_contain_text("Pondering.")


def test_load_chat_and_inspect_with_markup_kept_as_text(visit):
    page = visit("secret-ops")
    page.get_by_role("button", name="Load qwen").press("Enter")
    expect(page.locator("#cards .badge")).to_have_text("loaded")
    expect(page.get_by_role("button", name="Unload qwen")).to_be_focused()
    chat(page)
    page.get_by_role("link", name="Inspect", exact=True).click()
    texts = [
        "Say <i>it</i>.",
        "<|im_start|>user\nSay <i>it</i>.",
        f"</think>\n\n{MARKUP}",
        f"[answer]\n{MARKUP}",
    ]
    expect(page.locator("#detail pre")).to_contain_text(texts)
    assert page.locator("main img, main b, main i").count() == 0


def test_an_ordinary_key_on_a_phone_gets_the_playground_and_a_note(visit):
    page = visit("secret-user", viewport={"width": 360, "height": 720})
    expect(page.locator("#limited")).to_be_visible()
    chat(page)
    assert page.locator("html").evaluate("page => page.scrollWidth") == 360


def test_capture_off_forgets_text_and_keeps_figures(gateway):
    def ask():
        sent = gateway.http.post(CHAT, json={"messages": HELLO, "temperature": 0}, headers=ADMIN)
        return f"/admin/requests/{sent.headers['x-request-id']}"

    def show(path):
        return wait_until(
            lambda: (got := gateway.http.get(path, headers=ADMIN)).is_success and got.json()
        )

    before = ask()
    assert MARKUP in show(before)["text"]["said"]
    gateway.http.post("/admin/capture", json={"capture": False}, headers=ADMIN)
    after = ask()
    gateway.http.post("/admin/capture", json={"capture": True}, headers=ADMIN)
    assert all(
        "text" not in found and found["tokens"]["output"] for found in map(show, (before, after))
    )
