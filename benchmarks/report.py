"""The rows as a Markdown table and an SVG chart."""

import os
import platform
import re
from html import escape
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers import DIRECT, LITELLM, LITELLM_VERSION, OURS, ROUTER
from benchmarks.results import Row
from tests.support import lab

COLOURS = {DIRECT: "#8a94a0", ROUTER: "#b8c0c9", LITELLM: "#d9a441", OURS: "#1f7a5c"}


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{value:.2f}"


def table_row(row: Row) -> str:
    cells = [
        f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"
        if (values := row.samples.get(peer))
        else ""
        for peer in COLOURS
    ]
    bound = "at least" if row.at_least else "at most"
    if isinstance(row.against, str):
        target = f"{row.ratio:.3f} of {row.against}; {bound} {row.target:.2f}"
    else:
        target = f"{bound} {row.against * row.target:g}"
    return f"| {row.work}, {row.unit} | {' | '.join(cells)} | {target} | {'met' if row.met else '**missed**'} |"


def table(rows: list[Row]) -> str:
    head = [f"| Work | {' | '.join(COLOURS)} | Target | Result |", "|---" * (len(COLOURS) + 3) + "|"]
    return "\n".join([*head, *map(table_row, rows), "", hardware()])


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"Hardware: {os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, no GPU in use. Python {platform.python_version()}, "
        f"llama.cpp {lab.NEW_BUILD}, LiteLLM {LITELLM_VERSION}."
    )


def chart(rows: list[Row]) -> str:
    shapes, y = [], 10
    for row in (row for row in rows if len(row.samples) > 1):
        better = "more" if row.at_least else "less"
        shapes.append(
            f'<text x="12" y="{y + 14}" font-weight="bold">{escape(row.work)} ({row.unit}; {better} is better)</text>'
        )
        y += 22
        medians = {peer: median(row.samples[peer]) for peer in COLOURS if peer in row.samples}
        for peer, value in medians.items():
            width = max(500 * value / max(medians.values()), 1)
            shapes.append(f'<text x="112" y="{y + 11}" text-anchor="end">{peer}</text>')
            shapes.append(f'<rect x="120" y="{y}" width="{width:.0f}" height="13" fill="{COLOURS[peer]}"/>')
            shapes.append(f'<text x="{width + 126:.0f}" y="{y + 11}">{figure(value)}</text>')
            y += 17
        y += 8
    font = 'font-family="sans-serif" font-size="12"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" width="700" {font}>'
    return "\n".join([frame, f'<rect width="700" height="{y}" fill="#fff"/>', *shapes, "</svg>", ""])
