"""The pages, and the prose and examples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"])
FOR_USERS = [README, *sorted(ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Example:
    heading: str
    code: str


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def examples(language: str) -> list[Example]:
    """The users' code blocks in this language, each with the heading above it."""
    found, heading = [], ""
    for page in FOR_USERS:
        text = page.read_text(encoding="utf-8")
        for match in re.finditer(r"(?ms)^#+ ([^\n]+)$|^```(\w+)\n(.*?)^```$", text):
            heading = match[1] or heading
            if match[2] == language:
                found.append(Example(heading, match[3]))
    return found
