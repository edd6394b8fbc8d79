"""The playground in Chromium: what it draws, and what it sends back."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.pages import MARKUP, choose, go_to, send, sign_in
from tests.support.openai_server import SAYS_HELLO, delta

pytestmark = pytest.mark.slow

CODE = f"```html\n{MARKUP}\n\n\t</code>\n~~~\n```\n"
INNER_FENCE = "  ````\r\n```\n  `````\r\n"
DOCUMENT = f"""  # Title

def __init__(self):
    return 2*3*4  \\* &amp; ~~a~~ 🦙

1969. A year.
7) seven
[link](javascript:alert(1)) ![far](https://example.com/a.png) <script>alert(1)</script>
```not a fence```
{CODE}

| a | b |
|---|--:|
| 1 | 2 | 3 |
{INNER_FENCE}[note]: https://example.com/b
The end. """
DRAW_IN_PIECES = """async ([text, size]) => {
    const { Answer } = await import("./console/answer.js");
    const answer = new Answer();
    for (let end = size; end < text.length + size; end += size) answer.show(text.slice(0, end));
    return answer.node.innerHTML;
}"""
LINES = "".join(f"Line {number}, which is long enough to wrap. " * 3 + "\n" for number in range(80))
AT_END = "it => it.clientHeight > 0 && it.scrollHeight - it.scrollTop - it.clientHeight < 2"
SKIPPED = "The user skipped this call, so it has no result."


@pytest.fixture
def page(gateway, remote, visit):
    page = visit(gateway, "secret-user")
    choose(page, "remote")
    return page


def last_sent(remote):
    return [message["content"] for message in remote.bodies[-1]["messages"]]


def call(index, city):
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    return delta(
        tool_calls=[{"index": index, "id": city, "type": "function", "function": function}]
    )


def offer_tools(page):
    page.get_by_text("System prompt and tools").click()
    page.get_by_role("button", name="Use the example").click()


def wait_for_the_end_of_the_thread(page):
    page.wait_for_function(AT_END, arg=page.locator("#thread").element_handle())


def test_every_character_is_shown_and_markup_stays_text(page, remote):
    remote.chunks = [delta(content=DOCUMENT), delta("stop")]
    send(page, "Go.")
    expect(page.locator(".status")).to_contain_text("stop")
    answer = page.locator(".answer")
    assert answer.text_content() == DOCUMENT
    assert "\n    return 2*3*4  \\*" in answer.inner_text()
    assert answer.locator("pre").all_text_contents() == [CODE, INNER_FENCE]
    assert answer.locator(":not(p, pre)").count() == 0
    for size in (1, 2, 3, 7, 50):
        assert page.evaluate(DRAW_IN_PIECES, [DOCUMENT, size]) == answer.inner_html()

    page.get_by_role("button", name="Raw").click()
    expect(answer.locator("p").first).to_have_css("font-family", "ui-monospace, monospace")
    assert answer.text_content() == DOCUMENT


@pytest.mark.parametrize("on_plain_http", [False, True])
def test_copy_gives_the_exact_reply(page, remote, on_plain_http):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("() => { window.board = navigator.clipboard }")
    if on_plain_http:
        page.evaluate("delete Navigator.prototype.clipboard")
    text = f"{DOCUMENT}{on_plain_http}"
    remote.chunks = [delta(content=text), delta("stop")]
    send(page, "Go.")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("board.readText()") == text


def test_a_question_typed_while_a_call_arrives_stays_a_question(page, remote):
    offer_tools(page)
    remote.chunks = [delta(content="Looking.")]
    send(page, "Weather?")
    page.locator("#message").fill("And tomorrow?")
    remote.go_on(call(0, "Oslo"), delta("tool_calls"))
    remote.end()
    expect(page.get_by_label("Result of get_weather")).to_be_editable()
    remote.chunks = SAYS_HELLO
    page.keyboard.press("Enter")
    expect(page.locator(".answer").last).to_have_text("Hello.")
    sent = [(message["role"], message["content"]) for message in remote.bodies[-1]["messages"]]
    assert sent[2:] == [("tool", SKIPPED), ("user", "And tomorrow?")]
    expect(page.locator(".user")).to_have_text(["Weather?", "And tomorrow?"])
    expect(page.get_by_label("Skip")).to_be_checked()


def test_each_call_has_its_own_result_which_outlasts_a_reload_and_a_failure(page, remote):
    offer_tools(page)
    remote.chunks = [call(0, "Oslo"), call(1, "Rome"), call(2, "Bern"), delta("tool_calls")]
    send(page, "Weather?")
    fields = page.get_by_label("Result of get_weather")
    fields.nth(2).fill("Snow.")
    page.keyboard.press("Enter")
    expect(fields.first).to_be_focused()
    fields.first.fill("Rain.")
    page.get_by_label("Skip").nth(1).check()
    page.reload()
    remote.chunks = []
    page.get_by_role("button", name="Send results").click()
    assert remote.is_holding.wait(60)
    page.get_by_role("button", name="Stop").click()
    remote.chunks = SAYS_HELLO
    page.get_by_role("button", name="Send results").click()
    expect(page.locator(".answer").last).to_have_text("Hello.")
    _, asked, *results = remote.bodies[-1]["messages"]
    assert [(result["tool_call_id"], result["content"]) for result in results] == list(
        zip([made["id"] for made in asked["tool_calls"]], ["Rain.", SKIPPED, "Snow."], strict=True)
    )
    expect(fields.first).not_to_be_editable()
    expect(page.locator("#message")).to_have_value("")


def test_the_calls_of_a_cut_reply_stay_on_screen_and_are_not_sent_back(page, remote):
    offer_tools(page)
    remote.chunks = [call(0, "Oslo"), call(1, "Rome"), delta("length")]
    send(page, "Weather?")
    expect(page.locator(".calls")).to_contain_text("cut off")
    remote.chunks = SAYS_HELLO
    send(page, "More.")
    expect(page.locator(".answer").last).to_have_text("Hello.")
    expect(page.locator(".calls").first).to_contain_text("Oslo")
    assert not any("tool_calls" in message for message in remote.bodies[-1]["messages"])


def test_the_thread_follows_a_reply_until_the_reader_scrolls_up(page, remote):
    def write(word):
        remote.go_on(delta(content=f"{LINES}{word} "))
        expect(page.locator(".answer")).to_contain_text(word)

    remote.chunks = [delta(content=LINES)]
    send(page, "Go.")
    write("Begun")
    go_to(page, "Models")
    write("Away")
    go_to(page, "Playground")
    wait_for_the_end_of_the_thread(page)
    for width, height in ((500, 600), (1400, 500), (900, 800)):
        page.set_viewport_size({"width": width, "height": height})
        write(f"Width{width}")
        wait_for_the_end_of_the_thread(page)

    thread = page.locator("#thread")
    thread.evaluate("it => { it.scrollTop = 100 }")
    write("Reading")
    assert thread.evaluate("it => it.scrollTop") == 100
    thread.evaluate("it => { it.scrollTop = it.scrollHeight }")
    write("Back")
    wait_for_the_end_of_the_thread(page)


def test_a_streaming_code_block_keeps_its_selection_and_its_scroll(page, remote):
    remote.chunks = [delta(content=f"```\nchosen {'wide ' * 200}\n")]
    send(page, "Go.")
    block = page.locator(".answer pre")
    expect(block).to_contain_text("wide")
    block.dblclick(position={"x": 25, "y": 40})
    block.evaluate("it => { it.scrollLeft = 300 }")
    remote.go_on(delta(content=f"{LINES}```\nDone."))
    expect(page.locator(".answer")).to_contain_text("Done.")
    assert page.evaluate("getSelection().toString()") == "chosen"
    assert block.evaluate("it => it.scrollLeft") == 300
    assert page.locator("#thread").evaluate("it => it.scrollTop") == 0


def test_a_phone_held_sideways_has_room_for_the_thread(page):
    send(page, "Go.")
    expect(page.locator(".answer")).to_have_text("Hello.")
    page.locator("#message").blur()
    for width, height in ((568, 320), (667, 375), (844, 390)):
        page.set_viewport_size({"width": width, "height": height})
        assert page.locator("#thread").bounding_box()["height"] > height / 2
        for part in ("#composer", "#model"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        assert page.locator("html").evaluate("it => it.scrollWidth") == width


def test_another_key_sees_nothing_of_the_last_keys_chat(page, remote):
    def change_key(key):
        page.get_by_role("button", name="Change key").click()
        sign_in(page, key)

    send(page, "Private.")
    expect(page.locator(".answer")).to_have_text("Hello.")
    page.locator("#message").fill("Private draft.")
    change_key("secret-user")
    expect(page.locator(".user")).to_be_visible()
    with page.expect_event("load"):
        change_key("secret-ops")
    expect(page.locator("#link")).to_have_text("live")
    expect(page.locator("#thread")).to_be_empty()
    expect(page.locator("#message")).to_have_value("")
    assert "Private" not in page.evaluate("JSON.stringify(sessionStorage)")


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
    expect(page.locator(".fallback")).to_contain_text("failing could not answer: ")
