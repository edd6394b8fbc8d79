"""The rows as a Markdown table and an SVG chart. The table is the only record of earlier runs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import fmean

from benchmarks.results import DIRECT, LITELLM, OLLAMA, OURS, ROUTER, Row, Target, Verdict

COLOURS = {
    DIRECT: "#8a94a0",
    ROUTER: "#b8c0c9",
    LITELLM: "#d9a441",
    OLLAMA: "#5b7fb5",
    OURS: "#1f7a5c",
}
COLUMNS = ["Row", "Work", *COLOURS, "Target", "Rounds", "Result", "Setup"]
RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Entry:
    cells: dict[str, str]
    """By column, without the last."""
    setup: str
    """What the row ran on."""


def figure(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 1 else f"{value:.2f}"


def cells(row: Row) -> dict[str, str]:
    target = row.target
    result = row.verdict.value
    return {
        "Row": f"`{target.name}`",
        "Work": _work(row),
        **{peer: _summary(row.samples.get(peer, [])) for peer in COLOURS},
        "Target": _comparison(row),
        "Rounds": str(row.rounds),
        "Result": result if row.verdict is Verdict.MET else f"**{result}**",
    }


def line(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"


def update(page: Path, targets: Sequence[Target], row: Row, setup: str) -> None:
    """Replace one row in the page and its chart. `targets` has every row, in order."""
    text = page.read_text()
    known = _read(RESULTS.findall(text)[0]) | {row.target.name: Entry(cells(row), setup)}
    entries = {target: known[target.name] for target in targets if target.name in known}
    page.write_text(RESULTS.sub(lambda _: _table(list(entries.values())), text))
    page.with_suffix(".svg").write_text(_chart(entries))


def _work(row: Row) -> str:
    target = row.target
    work = f"{target.work}, {target.unit}"
    details = [f"{name} {figure(fmean(row.samples[name]))} {unit}" for name, unit in target.details]
    return f"{work} ({', '.join(details)})" if details else work


def _summary(values: Sequence[float]) -> str:
    if not values:
        return ""
    if len(values) == 1:
        return figure(values[0])
    return f"{figure(fmean(values))} ({figure(min(values))} to {figure(max(values))})"


def _mean(summary: str) -> float:
    return float(summary.split()[0].replace(",", ""))


def _comparison(row: Row) -> str:
    target = row.target
    shown = "{:.3f}".format if target.against else figure
    low, high = row.interval
    interval = f"{shown(low)} to {shown(high)}" if math.isfinite(low) else "unbounded"
    peer = f" of {target.against}" if target.against else ""
    side = "at least" if target.at_least else "at most"
    ratio = shown(row.ratio) if target.exact else f"{shown(row.ratio)} [{interval}]"
    return f"{ratio}{peer}; {side} {target.bound:.3g}"


def _read(table: str) -> dict[str, Entry]:
    setups = dict(re.findall(r"^(\d+)\. (.*)", table, re.MULTILINE))
    entries = {}
    for text in re.findall(r"^\| (`.*) \|$", table, re.MULTILINE):
        found = dict(zip(COLUMNS, map(str.strip, text.split("|")), strict=True))
        setup = setups[found.pop("Setup")]
        entries[found["Row"].strip("`")] = Entry(found, setup)
    return entries


def _table(entries: Sequence[Entry]) -> str:
    setups = dict.fromkeys(entry.setup for entry in entries)
    numbers = {setup: str(number) for number, setup in enumerate(setups, 1)}
    head = [line(COLUMNS), "|---" * len(COLUMNS) + "|"]
    rows = [line([*entry.cells.values(), numbers[entry.setup]]) for entry in entries]
    notes = [f"{number}. {setup}" for setup, number in numbers.items()]
    return "\n".join([*head, *rows, "", "Setups:", "", *notes, ""])


def _chart(entries: dict[Target, Entry]) -> str:
    shapes, y = [], 10
    for target, entry in entries.items():
        means = {peer: _mean(entry.cells[peer]) for peer in COLOURS if entry.cells[peer]}
        if len(means) < 2:
            continue
        better = "more" if target.at_least else "less"
        title = f"{escape(target.work)} ({target.unit}; {better} is better)"
        shapes.append(f'<text x="12" y="{y + 14}" font-weight="bold">{title}</text>')
        y += 22
        for peer, value in means.items():
            width = max(500 * value / max(means.values()), 1)
            bar = f'width="{width:.0f}" height="13" fill="{COLOURS[peer]}"'
            shapes.append(f'<text x="112" y="{y + 11}" text-anchor="end">{peer}</text>')
            shapes.append(f'<rect x="120" y="{y}" {bar}/>')
            shapes.append(f'<text x="{width + 126:.0f}" y="{y + 11}">{figure(value)}</text>')
            y += 17
        y += 8
    font = 'font-family="sans-serif" font-size="12"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" width="700" {font}>'
    return "\n".join(
        [frame, f'<rect width="700" height="{y}" fill="#fff"/>', *shapes, "</svg>", ""]
    )
