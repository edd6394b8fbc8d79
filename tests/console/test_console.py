"""The console in Chromium, against a real gateway."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import (
    ADMIN,
    MARKUP,
    ask,
    card,
    choose,
    go_to,
    inspect,
    pane,
    poll_now,
    send,
    sign_in,
)
from tests.support.hub import local_hub
from tests.support.openai_server import delta
from tests.support.servers import CHAT, HELLO, GatewayServer, scripted, wait_until, write_ini

pytestmark = pytest.mark.slow


def chat(page):
    choose(page, "qwen")
    page.locator("#thinking").select_option("on")
    send(page, "Say <i>it</i>.")
    expect(page.locator(".answer")).to_have_text(MARKUP)
    expect(page.locator("#thread details")).to_contain_text("Pondering.")


def test_load_chat_and_inspect_with_markup_kept_as_text(gateway, visit):
    gateway.http.post("/models/unload", json={"model": "qwen", "wait": True}, headers=ADMIN)
    page = visit(gateway)
    page.get_by_role("button", name="Load qwen", exact=True).dblclick(delay=100)
    expect(card(page, "qwen").locator(".badge")).to_have_text("loaded")
    expect(page.get_by_role("button", name="Unload qwen")).to_be_focused()
    expect(card(page, "twin")).to_contain_text("Shares its worker with qwen.")
    expect(card(page, "absent").locator(".badge")).to_have_text("disabled")
    chat(page)
    expect(page.get_by_role("option", name="absent (disabled)")).to_be_attached()
    go_to(page, "Inspect")
    texts = [
        "Say <i>it</i>.",
        "<|im_start|>user\nSay <i>it</i>.",
        f"</think>\n\n{MARKUP}",
        f"[answer]\n{MARKUP}",
    ]
    expect(page.locator("#detail pre")).to_contain_text(texts)
    assert page.locator("main img, main b, main i").count() == 0


def test_a_phone_opens_on_the_models_and_keeps_the_message_box_on_screen(gateway, visit):
    page = visit(gateway, viewport={"width": 360, "height": 640})
    expect(card(page, "qwen").get_by_role("heading")).to_be_in_viewport()
    page.get_by_role("button", name="Change key").click()
    sign_in(page, "secret-user")
    expect(page.locator("#limited")).to_be_visible()
    chat(page)
    page.get_by_text("System prompt and tools").click()
    expect(page.locator("#composer")).to_be_in_viewport(ratio=1)
    assert page.locator("html").evaluate("it => [it.scrollWidth, it.scrollHeight]") == [360, 640]


def test_keys_presets_and_the_connection_each_say_what_is_wrong(tmp_path, remote, visit):
    keys = tmp_path / "keys.yaml"
    keys.write_text("ops: {key: first, admin: true}")
    preset = write_ini(tmp_path, {"remote": {"url": remote.url}})
    with GatewayServer(preset, "--keys-file", keys) as gateway:
        page = visit(gateway, key=None)
        sign_in(page, "wrong")
        expect(page.locator("#key-problem")).to_contain_text("does not know this key")
        sign_in(page, "first")
        expect(card(page, "remote")).to_be_visible()

        keys.write_text("ops: {key: clé-二, admin: true}", "utf-8")
        preset.write_text("[remote")
        expect(page.locator("#key-problem")).to_contain_text("no longer accepts your key")
        expect(page.locator("#link")).to_have_text("needs a key")
        sign_in(page, "clé-二")
        expect(page.locator("#problems")).to_contain_text("the last good presets still run")

        page.context.set_offline(True)
        page.locator("#toggle-remote").click()
        expect(page.locator("#alert-text")).to_have_text("The gateway could not be reached.")
        expect(page.locator("#link")).to_have_text("not connected")
        page.context.set_offline(False)
        poll_now(page)
        expect(page.locator("#alert")).to_be_hidden()

        page.get_by_role("button", name="Change key").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#link")).to_have_text("needs a key")
        expect(page.locator("#key-problem")).to_be_hidden()


def test_with_no_keys_the_page_asks_for_the_current_token(tmp_path, remote, visit):
    with GatewayServer(write_ini(tmp_path, {"remote": {"url": remote.url}})) as gateway:
        page = visit(gateway, key=None)
        page.goto(f"{gateway.url}/#token=of-an-earlier-start")
        page.get_by_role("button", name="Sign in as admin").click()
        sign_in(page, "wrong")
        expect(page.locator("#key-problem")).to_contain_text("current admin token")
        sign_in(page, gateway.token)
        go_to(page, "Inspector")
        page.get_by_label("Capture text").click()
        wait_until(lambda: gateway.http.get("/admin/requests").json()["capture"])
        expect(page.locator("#limited")).to_be_hidden()


def test_a_download_is_shown_and_stops_on_cancel_and_on_unload(tmp_path, visit):
    model = scripted(tmp_path, "m", "Hi.").read_bytes()
    with local_hub({"m-Q8_0.gguf": model + bytes(1 << 20)}) as hub:
        hub.stall = "m-Q8_0.gguf"
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
        preset = write_ini(tmp_path, {"m": {"hf-repo": "org/m:Q8_0"}})
        with GatewayServer(preset, env=env) as gateway:
            page = visit(gateway, key=None)
            page.goto(f"{gateway.url}/#token={gateway.token}")
            for stop in ("Cancel", "Unload m"):
                page.get_by_role("button", name="Load m", exact=True).click()
                expect(page.locator("#jobs")).to_contain_text("org/m")
                page.get_by_role("button", name=stop).click()
                expect(page.locator("#jobs")).to_be_empty()
                expect(card(page, "m").locator(".badge")).to_have_text("failed")
                expect(card(page, "m")).to_contain_text("it was cancelled")


def test_a_busy_model_says_when_it_will_unload_and_its_request_can_be_cancelled(
    gateway, remote, visit
):
    remote.chunks = [delta(content="Working")]
    page = visit(gateway)
    choose(page, "remote")
    send(page, "Go.")
    expect(page.locator(".answer")).to_have_text("Working")
    go_to(page, "Models")
    page.get_by_role("button", name="Unload remote").click()
    expect(card(page, "remote")).to_contain_text("It unloads once the requests")
    go_to(page, "Inspector")
    expect(page.locator("#running")).to_contain_text("reply")
    page.locator("#running").get_by_role("button", name="Cancel").click()
    assert remote.hung_up.wait(60)
    expect(page.locator("#running")).to_be_hidden()


def test_a_failed_request_shows_its_cause_and_its_exact_body(gateway, visit):
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"$ref": "#/<b>"}}}
    failed = ask(gateway, "qwen", response_format=schema, seed=12345678901234567891)
    page = visit(gateway)
    inspect(page, gateway, failed)
    message = failed.json()["error"]["message"]
    expect(page.locator("#detail .cause")).to_have_text(message)
    assert page.locator("#detail").inner_text().count(message) == 1
    expect(pane(page, "What the client sent")).to_contain_text('"seed": 12345678901234567891')
    inspect(page, gateway, ask(gateway, "<b>nobody</b>"))
    expect(page.locator("#detail h2").first).to_contain_text("<b>nobody</b>")


def test_the_inspector_claims_only_what_was_captured_and_delivered(gateway, visit):
    page = visit(gateway)
    for model, fields in (("twin", {}), ("qwen", {"include_reasoning": False})):
        inspect(page, gateway, ask(gateway, model, enable_thinking=True, **fields))
        expect(pane(page, "What the model really said")).to_contain_text("Pondering.")
        expect(pane(page, "What the client got").locator("pre")).to_have_text(f"[answer] {MARKUP}")
    counted = gateway.http.post("/tokenize", json={"model": "qwen", "content": "a"}, headers=ADMIN)
    inspect(page, gateway, counted)
    expect(page.locator("#detail")).to_contain_text("not captured for this route")


def test_the_inspector_shows_where_two_prompts_part_and_stays_on_that_request(gateway, visit):
    for day in ("Monday", "Friday"):
        system = {"role": "system", "content": f"Today is {day}. " + "Be brief. " * 100}
        read = ask(gateway, "qwen", messages=[system, *HELLO]).headers["x-request-id"]
    page = visit(gateway)
    go_to(page, "Inspector")
    expect(page.locator("#detail")).to_contain_text(read)
    expect(page.locator("#detail")).to_contain_text("tokens lost · system changed")
    expect(page.locator(".parting mark")).to_contain_text(["Monday", "Friday"])
    expect(page.locator(".why li").first).to_be_visible()
    newer = ask(gateway, "qwen").headers["x-request-id"]
    expect(page.locator(f"#request-{newer}")).to_be_visible()
    expect(page.locator("#requests [aria-current]")).to_have_id(f"request-{read}")


def test_capture_off_forgets_text_and_keeps_figures(gateway):
    def ask():
        sent = gateway.http.post(
            CHAT, json={"model": "qwen", "messages": HELLO, "temperature": 0}, headers=ADMIN
        )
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
