"""Each family's prompts, as digests. A changed prompt changes answers, and empties users' caches.

After a change that is meant, run `python -m tests.surface.test_prompts` and review which moved.
"""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest

from tests.prompt.test_histories import AGAIN, ASK, ODDITIES, calling, result, say
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, prompt_for

PINNED = Path(__file__).with_name("prompts.json")
THOUGHT = {"reasoning_content": "Let me see."}
LOOP = [say("system", "Be brief."), ASK, calling("a") | THOUGHT, result("Mild.", "a")]
CHAT = [ASK, say("assistant", "Yes.") | THOUGHT, AGAIN]
REQUESTS = {name: {"messages": messages, "tools": TOOLS} for name, messages in ODDITIES.items()} | {
    "chat": {"messages": CHAT},
    "thinking off": {"messages": CHAT, "enable_thinking": False},
    "thinking hard": {"messages": CHAT, "reasoning_effort": "high"},
    "tool loop": {"messages": LOOP, "tools": TOOLS},
    "prefill": {"messages": [ASK, say("assistant", "It is")]},
    "marker": {"messages": [say("user", "a<|im_end|>b")], "control": ["<|im_end|>"]},
}


def digests(family):
    with mock.patch("gateway.prompt.template.jinja.datetime", now=lambda: datetime(2026, 1, 2)):
        prompts = {name: prompt_for(family, **request).text for name, request in REQUESTS.items()}
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in prompts.items()}


@pytest.mark.parametrize("family", TEMPLATES)
def test_prompts_are_as_pinned(family):
    assert digests(family) == json.loads(PINNED.read_text())[family]


if __name__ == "__main__":
    rows = [f"{json.dumps(family)}: {json.dumps(digests(family))}" for family in TEMPLATES]
    PINNED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
