import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.results import OLLAMA, OURS, Rounds, Row, Target, settle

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


def test_an_exact_row_takes_one_round_and_has_no_interval():
    target = Target("count", "Count", "times", None, 1.15, exact=True)
    rounds = Rounds({OLLAMA: iter([4.5]), OURS: iter([1.2])}, next, warm_up=False)
    cells = report.cells(settle(target, rounds))
    shown = [cells[column] for column in (OLLAMA, OURS, "Target", "Rounds", "Result")]
    assert shown == ["4.5", "1.2", "1.2; at most 1.15", "1", "**missed**"]


def test_figures_that_are_not_a_peers_stand_beside_the_work(page):
    target = Target("save", "Saving", "s", "cold", 1, details=(("file", "MB"), ("cold", "s")))
    row = Row(target, {OURS: [2] * 3, "file": [180] * 3, "cold": [8] * 3})
    report.update(page, [target], row, "A build.")
    assert "| Saving, s (file 180 MB, cold 8 s) |" in page.read_text()
    assert "| 0.250 [0.250 to 0.250] of cold; at most 1 |" in page.read_text()
