"""The references match the code, and the pages' links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.manual.references import DOCS, METRIC_PREFIX, PAGES, text_of
from tests.surface.test_surface import metrics as served_metrics

README = DOCS.parent / "README.md"
MANUAL = [README, *sorted(DOCS.glob("*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def relative_links(page: Path) -> list[str]:
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    def resolves(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in relative_links(page) if not resolves(link)]


@pytest.mark.parametrize("page", PAGES)
def test_a_reference_is_up_to_date(page):
    assert (DOCS / page).read_text(encoding="utf-8") == text_of(page), "run `make docs`"


def test_the_references_ignore_the_environment(monkeypatch):
    before = [text_of(page) for page in PAGES]
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("LLAMA_GATEWAY_PORT", "9")
    monkeypatch.setenv("LLAMA_ARG_API_KEY_FILE", "keys.txt")
    assert [text_of(page) for page in PAGES] == before


def test_the_metric_reference_has_every_series_that_a_gateway_serves():
    served = {line.split()[0].removeprefix(METRIC_PREFIX) for line in served_metrics()}
    assert set(re.findall(r"(?m)^\| `(\w+)`", text_of("metrics.md"))) == served


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](#d) [3](gone.md)\n```\n# d\n[4](code.md)\n```\n")
    assert broken_links(page) == ["#d", "gone.md"]


def test_the_readme_lists_every_page():
    listed = set(relative_links(README))
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= listed
