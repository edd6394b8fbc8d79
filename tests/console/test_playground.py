"""The playground in Chromium: what it draws, and what it sends back."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import MARKUP, choose, send
from tests.support.openai_server import SAYS_HELLO, delta

pytestmark = pytest.mark.slow

DOCUMENT = f"""# Title

Some **bold** and `a < b`, {MARKUP} and
[safe](https://example.com/a), [unsafe](javascript:alert(1)) and ![far](https://example.com/a.png).

<script>alert(1)</script>

1. one

2. two
   - inner

```html
{MARKUP}

</code>
```

| a | b |
|---|--:|
| 1 | 2 |

> quoted\r
\r
[note]: https://example.com/b

The end."""
DRAW_IN_PIECES = """async ([text, size]) => {
    const { Markdown } = await import("./console/markdown.js");
    const markdown = new Markdown(document.createElement("div"));
    for (let end = size; end < text.length + size; end += size) markdown.show(text.slice(0, end));
    return markdown.node.innerHTML;
}"""


@pytest.fixture
def page(gateway, remote, visit):
    page = visit(gateway, "secret-user")
    choose(page, "remote")
    return page


def last_sent(remote):
    return [message["content"] for message in remote.bodies[-1]["messages"]]


def test_markdown_is_drawn_and_markup_stays_text(page, remote):
    remote.chunks = [delta(content=DOCUMENT), delta("stop")]
    send(page, "Go.")
    answer = page.locator(".answer")
    expect(answer.locator("strong, h3, ol ul, td, blockquote")).to_have_text(
        ["Title", "bold", "inner", "1", "2", "quoted"]
    )
    expect(answer.locator("pre code")).to_have_text(f"{MARKUP} </code>")
    expect(answer.locator("pre code")).to_have_css("font-family", "ui-monospace, monospace")
    for text in (f", {MARKUP}", "<script>alert(1)</script>", "[unsafe](javascript:", "[note]:"):
        expect(answer).to_contain_text(text)
    assert answer.locator("img, b, script").count() == 0
    links = answer.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert links == [f"https://example.com/{path}" for path in ("a", "a.png", "b")]
    for size in (1, 2, 3, 7, 50):
        assert page.evaluate(DRAW_IN_PIECES, [DOCUMENT, size]) == answer.inner_html()


def test_a_stream_of_8000_tokens_can_be_stopped_and_is_sent_back(page, remote):
    tokens = [f"w{n}" + (".\n\n" if n % 50 == 0 else " ") for n in range(8000)]
    remote.chunks = [delta(content=token) for token in tokens]
    page.locator("#message").fill("Go.")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".answer p").last).to_contain_text("w7999")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#thread .about")).to_contain_text("Stopped.")
    assert remote.hung_up.wait(60)
    remote.chunks = SAYS_HELLO
    send(page, "More.")
    expect(page.locator(".answer").nth(1)).to_have_text("Hello.")
    assert last_sent(remote) == ["Go.", "".join(tokens), "More."]


def test_an_unanswered_message_leaves_the_thread_and_returns_to_the_box(page, remote):
    page.get_by_text("System prompt and tools").click()
    page.locator("#tools").fill('[{"type": "function"}]')
    send(page, "First.")
    expect(page.locator("#thread .bad")).to_contain_text("tools")
    expect(page.locator("#message")).to_have_value("First.")
    page.get_by_role("button", name="Use the example").click()
    remote.chunks = []
    send(page, "Second.")
    page.locator("#message").fill("Draft.")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#message")).to_have_value("Second.\nDraft.")
    expect(page.locator("#thread .message")).to_have_count(0)
    remote.chunks = SAYS_HELLO
    send(page, "Third.")
    expect(page.locator(".answer")).to_have_text("Hello.")
    assert last_sent(remote) == ["Third."]
    assert remote.bodies[-1]["tools"][0]["function"]["name"] == "get_weather"


def test_a_reload_keeps_the_chat_even_in_a_reply(page, remote):
    remote.chunks = [delta(content="Half")]
    send(page, "Go.")
    expect(page.locator(".answer")).to_have_text("Half")
    page.reload()
    expect(page.locator(".user, .answer")).to_have_text(["Go.", "Half"])
    remote.chunks = SAYS_HELLO
    send(page, "More.")
    expect(page.locator(".answer").nth(1)).to_have_text("Hello.")
    assert last_sent(remote) == ["Go.", "Half", "More."]


def test_a_reply_names_the_fallback_that_gave_it(page):
    choose(page, "failing")
    send(page, "Go.")
    expect(page.locator("#thread .about")).to_contain_text("qwen, in place of failing")
