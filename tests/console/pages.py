"""What a person does in the console."""

from playwright.sync_api import expect

from tests.support.servers import CHAT, HELLO, wait_until

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ADMIN = {"x-api-key": "secret-ops"}


def sign_in(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).click()


def choose(page, model):
    go_to(page, "Playground")
    page.locator("#model").select_option(model)


def send(page, text):
    page.locator("#message").fill(text)
    page.keyboard.press("Enter")


def card(page, model):
    return page.locator("#cards article", has=page.get_by_role("heading", name=model, exact=True))


def ask(gateway, model, headers=ADMIN, **fields):
    body = {"model": model, "messages": HELLO, "temperature": 0} | fields
    return gateway.http.post(CHAT, json=body, headers=headers)


def inspect(page, gateway, response):
    request_id = response.headers["x-request-id"]
    wait_until(lambda: gateway.http.get(f"/admin/requests/{request_id}", headers=ADMIN).is_success)
    page.goto(f"{gateway.url}/#inspector/{request_id}")
    expect(page.locator("#detail")).to_contain_text(request_id)


def pane(page, heading):
    return page.locator("#detail .card", has=page.get_by_role("heading", name=heading))


def poll_now(page):
    page.evaluate("dispatchEvent(new Event('refresh'))")
