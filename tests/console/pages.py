"""What a person does in the console."""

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


def poll_now(page):
    page.evaluate("dispatchEvent(new Event('refresh'))")
