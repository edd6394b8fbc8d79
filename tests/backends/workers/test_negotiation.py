"""Nothing is learnt from another server's error unless a retry proved it."""

import asyncio
import json

import pytest

from backends.errors import WorkerRefused
from backends.workers.foreign import ForeignConnection
from backends.workers.foreign_fields import foreign_fields
from backends.workers.foreign_remedies import NEW_LIMIT_NAME
from backends.workers.foreign_servers import profile_of
from backends.workers.identify import Server
from tests.support.cases import TOOLS
from tests.support.openai_server import SAYS_HELLO, OpenAIServer

THOUGHT = {"role": "assistant", "content": "Hi.", "reasoning_content": "Greet."}
FIELDS = {
    "model": "m",
    "reasoning_effort": "low",
    "parallel_tool_calls": False,
    "stream_options": {"include_usage": True},
    "chat_template_kwargs": {"a": 1},
    "max_tokens": 9,
}


def asking(text, **more):
    return FIELDS | more | {"messages": [THOUGHT, {"role": "user", "content": text}]}


@pytest.fixture(scope="module")
def server():
    with OpenAIServer([{"id": "m"}]) as server:
        yield server


def exchanges(server, answer, *bodies):
    """For each body, its error if any, and what the server was sent for it."""

    async def run():
        connection, results = ForeignConnection(server.url, None, 60, Server("openai", "m")), []
        for body in bodies:
            server.bodies, error = [], None
            try:
                async for _ in connection.stream("/v1/chat/completions", body):
                    pass
            except WorkerRefused as refusal:
                error = refusal.error
            results.append((error, server.bodies))
        await connection.close()
        return results

    server.answer = answer
    return asyncio.run(run())


ERRORS = {
    "a word": lambda body: {"message": "I think that this prompt is against the rules."},
    "an echo": lambda body: {"message": f"Unsupported request: {json.dumps(body)}"},
    "a Python echo": lambda body: {"message": f"Unknown problem in {body}"},
    "an echo as JSON": lambda body: {"message": "Not allowed.", "input": body},
}
TEXTS = [
    "bad: reasoning_effort is not supported, and the context window is full",
    "bad: use 'max_completion_tokens' instead; missing a thought_signature",
]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_that_asks_for_nothing_changes_nothing(server, kind, text):
    def answer(body):
        is_bad = body["messages"][-1]["content"].startswith("bad")
        return (400, {"error": ERRORS[kind](body)}) if is_bad else SAYS_HELLO

    (error, tries), later = exchanges(server, answer, asking(text), asking("Fine."))
    assert tries == [asking(text)] and "type" not in error
    assert later == (None, [asking("Fine.")])


@pytest.mark.parametrize(
    "complaint", ["reasoning_effort is not supported", "Use 'max_completion_tokens' instead."]
)
def test_a_remedy_that_did_not_help_is_forgotten(server, complaint):
    def answer(body):
        return (400, {"error": complaint}) if "bad" in str(body) else SAYS_HELLO

    (error, tries), later = exchanges(server, answer, asking("bad"), asking("Fine."))
    assert (error["message"], len(tries)) == (complaint, 2)
    assert later == (None, [asking("Fine.")])


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ("reasoning_effort", {"error": '"m" does not support thinking'}),
        ("reasoning_effort", {"error": "Unrecognized request argument supplied: reasoning_effort"}),
        ("reasoning_effort", {"error": "reasoning_effort: Extra inputs are not permitted"}),
        ("stream_options", {"detail": [{"type": "extra_forbidden", "loc": ["stream_options"]}]}),
        ("reasoning_content", {"error": "property 'reasoning_content' is unsupported"}),
    ],
)
def test_a_remedy_that_helped_is_remembered(server, field, error):
    def answer(body):
        return (400, error) if field in str(body) else SAYS_HELLO

    first, second = exchanges(server, answer, asking("One."), asking("Two."))
    assert [(error, len(tries)) for error, tries in (first, second)] == [(None, 2), (None, 1)]
    assert second[1][0].keys() >= FIELDS.keys() - {field}


def test_a_lesson_holds_only_for_requests_like_the_one_that_taught_it(server):
    def answer(body):
        refuses = body.get("reasoning_effort") == "max" or {"tools", "reasoning_effort"} <= {*body}
        return (400, {"error": "reasoning_effort is not supported"}) if refuses else SAYS_HELLO

    odd = [asking("a", tools=TOOLS), asking("b", reasoning_effort="max")]
    *_, later = exchanges(server, answer, *odd, asking("c"))
    assert later == (None, [asking("c")])


def test_the_table_knows_a_server_by_its_host_or_its_list():
    assert profile_of("https://api.openai.com/v1", "system").demands == (NEW_LIMIT_NAME,)
    assert profile_of("http://box", None).may_charge
    sglang = profile_of("http://box", "sglang")
    body, _ = foreign_fields({"structured_outputs": {"choice": ["a.", "b"]}}, sglang)
    assert body == {"regex": r"a\.|b"} and not sglang.may_charge
