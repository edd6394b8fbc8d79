"""Half an emoji, which JavaScript makes when it cuts a text, is valid JSON but not Unicode."""

import re

ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


def without_lone_surrogates(json_text: str) -> str:
    """Each becomes U+FFFD."""
    return ESCAPES.sub(lambda found: r"\ufffd" if found[1] else found[0], json_text)
