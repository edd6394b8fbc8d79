"""Builds the manual's references from the code. `make docs` writes them.

It reads declarations and never a setting's value, so the pages are the same on every machine.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import click
from prometheus_client import Metric, ProcessCollector
from prometheus_client.metrics import MetricWrapperBase
from pydantic.fields import FieldInfo

from gateway.observe.metrics import Metrics
from gateway.observe.workers import StateCollector
from gateway.settings import ENV_PREFIX, WITHOUT_FLAG, Settings
from tests.support.commands import every_command

DOCS = Path(__file__).parents[2] / "docs"
NOTICE = "<!-- `make docs` writes this page with tests/manual/references.py. Do not edit it. -->"
METRIC_PREFIX = "llama_gateway_"

SETTINGS_OPENING = """\
# Settings

These are the settings of the gateway itself. A model's settings are in its [preset](presets.md).

Give a setting as a flag of `llama-gateway serve` or as an environment variable. The flag wins over
the variable. `models-max` and `models-dir` may also be set in the preset file, where they rank
below both. For a list, separate the values with commas or repeat the flag."""

COMMANDS_OPENING = """\
# Commands

A command that talks to a running gateway finds it at `--url` or `LLAMA_GATEWAY_URL`. It sends the
key in `LLAMA_GATEWAY_ADMIN_KEY`, `LLAMA_GATEWAY_API_KEY` or `LLAMA_API_KEY`. To a gateway with no
keys it sends the [admin token](security.md#the-admin-token). Every command takes `--help`."""

METRICS_OPENING = f"""\
# Metrics

`GET /metrics` serves these series. Each name starts with `{METRIC_PREFIX}`. The usual `process_*`
series describe the gateway's own process. [Monitoring](monitoring.md) explains the labels' values,
the dashboard and the alerts."""


def settings_page() -> Iterator[str]:
    yield SETTINGS_OPENING
    options = {option.name: option for option in _options(every_command()["serve"])}
    rows = (
        (
            _spellings(options[name]) if name in options else "",
            f"`{field.validation_alias or ENV_PREFIX + name.upper()}`",
            _default(field),
            field.description or "",
        )
        for name, field in Settings.model_fields.items()
    )
    yield _table(("Flag", "Variable", "Default", "Meaning"), rows)


def commands_page() -> Iterator[str]:
    yield COMMANDS_OPENING
    commands = every_command()
    summaries = (
        (f"[`{name}`](#{name.replace(' ', '-')})", _paragraphs(command)[0])
        for name, command in commands.items()
    )
    yield _table(("Command", "What it does"), summaries)
    for name, command in commands.items():
        context = click.Context(command)
        yield f"## {name}"
        yield "    " + " ".join(["llama-gateway", name, *command.collect_usage_pieces(context)])
        yield from _paragraphs(command)
        options = _options(command)
        if Settings.model_fields.keys() - WITHOUT_FLAG <= {option.name for option in options}:
            yield "It takes the [settings](settings.md) as options."
            options = [option for option in options if option.name not in Settings.model_fields]
        if options:
            rows = (_option_row(option, context) for option in options)
            yield _table(("Option", "Meaning"), rows)


def metrics_page() -> Iterator[str]:
    yield METRICS_OPENING
    rows = (
        (
            f"`{_series_name(family)}`",
            family.type,
            ", ".join(f"`{label}`" for label in labels),
            family.documentation,
        )
        for family, labels in _metric_families()
    )
    yield _table(("Name", "Type", "Labels", "Meaning"), sorted(rows))


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "settings.md": settings_page,
    "commands.md": commands_page,
    "metrics.md": metrics_page,
}


def text_of(page: str) -> str:
    return "\n\n".join([NOTICE, *PAGES[page]()]) + "\n"


def _paragraphs(command: click.Command) -> list[str]:
    return [" ".join(part.split()) for part in inspect.cleandoc(command.help or "").split("\n\n")]


def _options(command: click.Command) -> list[click.Option]:
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def _spellings(option: click.Option) -> str:
    return ", ".join(f"`{flag}`" for flag in (*option.opts, *option.secondary_opts))


def _option_row(option: click.Option, context: click.Context) -> tuple[str, str]:
    usage, meaning = option.get_help_record(context) or ("", "")
    return f"`{usage}`", meaning


def _default(field: FieldInfo) -> str:
    if field.default_factory or field.default in (None, "", []):
        return ""
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    return f"`{field.default}`"


def _metric_families() -> Iterator[tuple[Metric, Sequence[str]]]:
    """A series with no sample shows its labels only in prometheus_client's private fields."""
    state = StateCollector(deployments=list, preset_faults=lambda: (0, False))
    for collector in (*Metrics()._registry._collector_to_names, state):
        if isinstance(collector, ProcessCollector):
            continue
        for family in collector.collect():
            declaration = collector if isinstance(collector, MetricWrapperBase) else family
            yield family, declaration._labelnames


def _series_name(family: Metric) -> str:
    suffix = "_total" if family.type == "counter" else ""
    return family.name.removeprefix(METRIC_PREFIX) + suffix


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(header), "|---" * len(header) + "|", *map(_row, rows)]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(text_of(page), encoding="utf-8")
