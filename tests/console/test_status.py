"""What the console says about the gateway, its models and its requests when things go wrong."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.console.pages import ADMIN, ask, card, choose, go_to, inspect, pane, poll_now, send
from tests.support import lab, pretend_gpus
from tests.support.held_prompt import HeldPrompt
from tests.support.openai_server import delta
from tests.support.servers import GatewayServer, llama_server, scripted, wait_until, write_ini

pytestmark = pytest.mark.slow
KEYS = ("--admin-key", "secret-ops", "--api-key", "secret-user")
PYTHON_TEXT = re.compile(r"Errno|Error\b|[<{]|attempts")


def test_the_badge_says_when_the_gateway_hangs(gateway, visit):
    page = visit(gateway)
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#link")).to_have_text("not responding")
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    expect(page.locator("#link")).to_have_text("live")


def test_a_failed_load_has_its_badge_and_each_error_shows_once(gateway, visit):
    page = visit(gateway)
    page.get_by_role("button", name="Load failing").click()
    expect(card(page, "failing").locator(".badge")).to_have_text("failed")
    for model in ("failing", "absent"):
        error = card(page, model).locator(".cause").inner_text()
        assert page.locator("main").inner_text().count(error) == 1


def test_a_failed_command_is_reported_on_screen(gateway, visit):
    page = visit(gateway, viewport={"width": 360, "height": 400})
    button = page.locator("#toggle-away")
    button.scroll_into_view_if_needed()
    page.context.set_offline(True)
    button.click()
    expect(page.locator("header")).not_to_be_in_viewport()
    expect(page.locator("#alert")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#alert")).to_be_hidden()


def test_a_server_that_is_away_or_breaks_off_is_reported_in_plain_words(gateway, remote, visit):
    page = visit(gateway)
    failure = page.locator("#thread .bad")
    for model, cause in (("away", "Connection refused"), ("no-tls", "TLS failed")):
        choose(page, model)
        send(page, "Go.")
        expect(failure).to_contain_text(cause)
        expect(failure).not_to_contain_text(PYTHON_TEXT)
    remote.chunks = [delta(content="Half")]
    choose(page, "remote")
    send(page, "Go.")
    expect(page.locator(".answer")).to_have_text("Half")
    remote.break_off()
    expect(failure).to_contain_text("worker")
    expect(failure).not_to_contain_text(PYTHON_TEXT)


def test_a_fallback_from_a_disabled_model_is_marked_and_explained(gateway, remote, visit):
    page = visit(gateway)
    choose(page, "retired")
    send(page, "Go.")
    expect(page.locator(".status")).to_contain_text("remote, in place of retired")
    expect(page.locator(".fallback")).to_have_text(
        re.compile(r"retired is disabled: .*retired.gguf")
    )
    go_to(page, "Inspect")
    expect(page.locator("#requests [aria-current]")).to_contain_text("fallback for retired")
    expect(page.locator("#detail .badge")).to_have_text(["fallback", "ok"])
    expect(page.locator(".why")).to_contain_text(re.compile(r"is disabled: .*retired.gguf"))


def test_a_429_and_a_401_show_the_model_and_refused_edits_show_in_every_view(
    tmp_path, remote, visit
):
    keys = tmp_path / "keys.yaml"
    keys.write_text("ops: {key: secret-ops, admin: true}\nfew: {key: few, tokens-per-minute: 1}")
    preset = write_ini(tmp_path, {"remote": {"url": remote.url}})
    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 5}}
    remote.chunks = [delta(content="Hello."), usage, delta("stop")]
    with GatewayServer(preset, "--keys-file", keys) as gateway:
        assert ask(gateway, "remote", {"x-api-key": "few"}).is_success
        page = visit(gateway)
        for key, status in (("few", "429"), ("wrong", "401")):
            inspect(page, gateway, ask(gateway, "remote", {"x-api-key": key}))
            row = page.locator("#requests [aria-current]")
            expect(row.locator("strong, .badge")).to_have_text(["remote", status])
        limited = visit(gateway, "few")
        choose(limited, "remote")
        send(limited, "Go.")
        expect(limited.locator("#thread")).to_contain_text(re.compile(r"limited to.*from remote"))

        preset.write_text("[remote")
        keys.write_text("[")
        for view in ("Inspector", "Playground", "Models"):
            go_to(page, view)
            expect(page.locator("#problems")).to_contain_text("the last good presets still run")
            expect(page.locator("#problems")).to_contain_text("the last good keys")
            expect(page.locator("#problems")).to_be_in_viewport()


def test_the_inspectors_detail_follows_a_restart(tmp_path, remote, visit):
    preset = write_ini(tmp_path, {"remote": {"url": remote.url}})
    env = {"LLAMA_GATEWAY_STATE_DIR": str(tmp_path / "state")}
    with GatewayServer(preset, *KEYS, "--capture", env=env) as gateway:
        page = visit(gateway)
        answered = ask(gateway, "remote")
        inspect(page, gateway, answered)
        expect(pane(page, "What the client got")).to_contain_text("Hello.")
    with GatewayServer(preset, *KEYS, "--capture", env=env, port=gateway.port):
        poll_now(page)
        expect(page.locator("#detail")).to_contain_text("No text is held")
        expect(page.locator("#detail")).to_contain_text(answered.headers["x-request-id"])
        page.goto(f"{gateway.url}/#inspector/unknown")
        expect(page.locator("#detail")).to_have_text("The gateway has no record of this request.")


def test_a_long_prompt_shows_its_size_progress_and_time_left(tmp_path, visit):
    model = scripted(tmp_path, "m", "Hm.\n</think>\n\nHello.")
    with (
        llama_server(model, "-b", 64, "-ub", 64) as worker,
        HeldPrompt(worker.url, after_tokens=256) as held,
        GatewayServer(write_ini(tmp_path, {"m": {"url": held.url}}), *KEYS) as gateway,
    ):
        chat, admin = visit(gateway, "secret-user"), visit(gateway)
        choose(chat, "m")
        send(chat, "A long prompt. " * 100)
        go_to(admin, "Inspector")

        def running():
            found = gateway.http.get("/admin/requests", headers=ADMIN).json()["running"]
            return next((each for each in found if each["processed_tokens"] == 256), None)

        size = wait_until(running)["prompt_tokens"]
        for part in (chat.locator("#thread"), admin.locator("#running")):
            expect(part).to_contain_text(
                re.compile(rf"256 of {size:,} tokens · about \d+ min \d+ s left")
            )
            expect(part.get_by_role("progressbar")).to_have_js_property("value", 256 / size)

        held.released.set()
        expect(chat.locator(".answer")).to_contain_text("Hello.")
        expect(chat.get_by_role("progressbar")).to_be_hidden()


def test_a_card_shows_the_layers_on_the_gpu_and_why_some_are_not(tmp_path, visit):
    preset = tmp_path / "models.ini"
    preset.write_text(f"[big]\nmodel = {scripted(tmp_path, 'big-24', 'Hello.')}\nthreads = 1")
    env = {
        "LLAMA_GATEWAY_LLAMA_SERVER": pretend_gpus.install(tmp_path, lab.llama_server()),
        "LLAMA_GATEWAY_CACHE_DIR": str(tmp_path / "cache"),
    }
    with GatewayServer(preset, *KEYS, env=env) as gateway:
        page = visit(gateway)
        page.get_by_role("button", name="Load big").click()
        expect(card(page, "big").locator("p.warn")).to_contain_text(
            "Only 35 of its 41 layers are on the GPU, because it is too large for CUDA0."
        )
        expect(card(page, "big").locator("dd")).to_contain_text(["CUDA0", "35 of 41"])
