"""Which texts look like a call."""

import pytest

from gateway.dialects.unread import looks_like_call

JSON = '{"name": "weather", "arguments": {"city": "Oslo"}}'
CALLS = [
    f"I will look.\n<function_call>\n{JSON}\n</function_call>",
    f"One moment. <function_call>{JSON}</function_call> Done.",
    '<function_call>{"name": "made_up"}</function_call>',
    "<function_call>weather Oslo</function_call>",
    '<function_call name="weather">\n<city>Oslo</city>',
    f"@@invoke {JSON} @@",
    '<<run>>{"arguments": {"city": "Oslo"}, "name": "weather"}',
    '<act>{"tool": "weather", "city": "Oslo"}</act>',
    '{"weather": {"city": "Oslo"}}',
    '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
    '<function=weather>{"city": "Oslo"}</function>',
    '<invoke name="weather">\n<parameter name="city">Oslo</parameter>',
    "<weather>\n<city>Oslo</city>\n</weather>",
    'Sure.\n[weather(city="Oslo")]',
    "Action: weather\nAction Input: Oslo",
    f"```\nls\n```\nThen:\n<tools>{JSON}</tools>",
]
OTHERS = [
    "It is mild in Oslo, says the weather tool.",
    "Some models write <function_call> tags, and close them with </function_call>.",
    "It goes between <function_call> and </function_call>.",
    "Either <function_call> or <tool_call> will do.",
    "An empty <function_call></function_call> is no call.",
    f"Write `<function_call>{JSON}</function_call>` for that.",
    f"For example:\n```json\n{JSON}\n```",
    f"For example:\n~~~\n<function_call>{JSON}\n~~~",
    f"An open fence:\n```\n{JSON}",
    '{"name": "Ada", "arguments": {"city": "Oslo"}}',
    '{"name": "weather", "description": "Gets it.", "parameters": {}}',
    'weather(city="Oslo") would tell you.',
]


@pytest.mark.parametrize("text", CALLS)
def test_a_call_in_any_syntax_is_noticed(text):
    assert looks_like_call(text, {"weather"})


@pytest.mark.parametrize("text", OTHERS)
def test_a_mention_or_an_example_is_no_call(text):
    assert not looks_like_call(text, {"weather"})
