"""The reference matches the code, and the pages' links lead somewhere."""

import re
from pathlib import Path

import pytest

from backends.programs.flags import known_flags
from gateway.presets.keys import KEYS
from gateway.presets.load import load_catalog
from tests.manual.pages import MANUAL, README, ROOT, prose
from tests.manual.references import DOCS, METRIC_PREFIX, REFERENCE, metrics, preset_keys, reference
from tests.support.servers import write_ini
from tests.surface.test_surface import metrics as served_metrics
from tests.surface.test_surface import routes

CONSOLES_OWN = ("/", "/console/caller", "/console/{name:str}")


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


def test_the_reference_is_up_to_date():
    assert REFERENCE.read_text(encoding="utf-8") == reference(), "run `make docs`"


def test_the_reference_ignores_the_environment(monkeypatch):
    before = reference()
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("LLAMA_GATEWAY_PORT", "9")
    monkeypatch.setenv("LLAMA_ARG_API_KEY_FILE", "keys.txt")
    assert reference() == before


def test_the_reference_has_every_preset_key():
    section = "\n".join(preset_keys())
    explained = set(re.findall(r"(?m)^\| `([\w-]+)` \| [^|]+ \| [^|]+ \|$", section))
    listed = set(re.findall(r"`([\w-]+)`", section))
    llama_servers_own = {name for name in KEYS if name in known_flags()}
    assert set(KEYS) - llama_servers_own <= explained
    assert llama_servers_own <= listed


def test_a_default_that_the_reference_gives_changes_nothing(tmp_path):
    defaults = dict(re.findall(r"(?m)^\| `([a-z-]+)` \| `([\w.-]+)` \|", "\n".join(preset_keys())))
    del defaults["reasoning-format"]  # It is kept as a request field, which the gateway reads.
    assert defaults["markers"] == "mask" and defaults["pin"] == "false"
    sections = {"bare": {"hf-repo": "a/b"}, "spelled": {"hf-repo": "a/b"} | defaults}
    catalog = load_catalog(write_ini(tmp_path, sections))
    bare, spelled = (catalog.presets[name] for name in sections)
    assert not spelled.disabled and spelled.profile == bare.profile
    assert spelled.worker == bare.worker


def test_the_reference_has_every_series_that_a_gateway_serves():
    served = {line.split()[0].removeprefix(METRIC_PREFIX) for line in served_metrics()}
    assert set(re.findall(r"(?m)^\| `(\w+)`", "\n".join(metrics()))) == served


def test_every_route_is_documented():
    documented = re.findall(r"`(?:[A-Z]+ )?(/[^`?]*)", prose(DOCS / "compatibility.md"))
    shapes = {re.sub(r"[A-Z][A-Z/]*[A-Z]", "*", path) for path in documented}
    shapes |= {path.removeprefix("/v1") for path in shapes if path.startswith("/v1/responses")}
    paths = {route.split()[1] for route in routes()} - set(CONSOLES_OWN)
    assert {re.sub(r"\{.*?\}", "*", path) for path in paths} - shapes == set()


def test_every_error_code_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("gateway/**/*.py"))
    codes = set(re.findall(r'\bcode ?= ?"(\w+)"', source))
    documented = set(re.findall(r"`(\w+)`", prose(DOCS / "troubleshooting.md")))
    assert "model_not_found" in codes and codes - documented == set()


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](#d) [3](gone.md)\n```\n# d\n[4](code.md)\n```\n")
    assert broken_links(page) == ["#d", "gone.md"]


def test_the_readme_lists_every_page():
    listed = set(relative_links(README))
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= listed
