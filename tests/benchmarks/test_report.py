import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.results import OLLAMA, OURS, Row, Target

FIRST = Target("first", "First", "tokens/s", OLLAMA, 1, at_least=True)
SECOND = Target("second", "Second", "tokens/s", OLLAMA, 2, at_least=True)


@pytest.fixture
def page(tmp_path):
    """The real page, so that a table which can no longer be read fails here."""
    return Path(shutil.copy(Path(__file__).parents[2] / "docs" / "performance.md", tmp_path))


def record(page, target, ours, setup):
    row = Row(target, {OURS: ours, OLLAMA: [1000] * 3})
    report.update(page, [FIRST, SECOND], row, setup)
    return report.RESULTS.findall(page.read_text())[0].splitlines()[2:]


def test_a_row_replaces_only_itself_and_records_its_setup(page):
    prose = report.RESULTS.sub("", page.read_text())
    record(page, SECOND, [3000] * 3, "Old build.")
    record(page, FIRST, [500] * 3, "Old build.")
    peer = "|  |  |  | 1,000 (1,000 to 1,000) |"
    assert record(page, FIRST, [1100, 1200, 1300], "New build.") == [
        f"| `first` | First, tokens/s {peer} 1,200 (1,100 to 1,300) "
        "| 1.200 [0.627 to 1.773] of Ollama; at least 1 | 3 | **unresolved** | 1 |",
        f"| `second` | Second, tokens/s {peer} 3,000 (3,000 to 3,000) "
        "| 3.000 [3.000 to 3.000] of Ollama; at least 2 | 3 | met | 2 |",
        "",
        "Setups:",
        "",
        "1. New build.",
        "2. Old build.",
    ]
    assert report.RESULTS.sub("", page.read_text()) == prose
    chart = ElementTree.parse(page.with_suffix(".svg")).getroot()
    assert {"1,200", "3,000"} <= set(chart.itertext())


def test_a_setup_goes_with_its_last_row(page):
    record(page, FIRST, [500] * 3, "Old build.")
    assert record(page, FIRST, [500] * 3, "New build.")[-2:] == ["", "1. New build."]
