"""Builds docs/reference.md from the code. `make docs` writes it.

It reads declarations and never a setting's value, so the page is the same on every machine.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import click
import yaml
from prometheus_client import Metric, ProcessCollector
from prometheus_client.metrics import MetricWrapperBase
from pydantic.fields import FieldInfo

from backends.placement.outcome import Cause as Shortfall
from backends.spec import WorkerSpec
from gateway.observe import kinds, why
from gateway.observe.metrics import OUTCOMES, Metrics
from gateway.observe.workers import EVICTIONS, StateCollector
from gateway.presets.keys import FORCE, OWN_KEYS, REQUEST_KEYS, ROUTER_KEYS, Key
from gateway.presets.model import Profile
from gateway.routing.policy import State
from gateway.settings import ENV_PREFIX, WITHOUT_FLAG, Settings
from tests.manual import meanings
from tests.manual.pages import ROOT
from tests.support.commands import every_command

DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference.md"
METRIC_PREFIX = "llama_gateway_"
MOST_CHOICES_SHOWN = 5

OPENING = """\
<!-- `make docs` writes this page with tests/manual/references.py. Do not edit it. -->

# Reference

This page lists the [settings](#settings), [preset keys](#preset-keys), [commands](#commands),
[metrics](#metrics) and [model families](#model-families)."""

SETTINGS = """\
## Settings

Give a setting as a flag of `llama-gateway serve` or as an environment variable. The flag wins over
the variable. `models-max` and `models-dir` may also be set in the preset file, where they rank
below both. For a list, separate the values with commas or repeat the flag."""

PRESET_KEYS = """\
## Preset keys

These go in a section of the [preset file](models.md#write-a-preset-file). A boolean is `true` or
`false`, and may also be written with `on`, `yes`, `enabled` or `1` and their opposites.

The keys of this table need no load, so models that differ only in them share a worker."""

WORKER_KEYS = """\
### Keys of the worker

Models share a worker if they have the same llama-server flags and the same program, server and
environment."""

FLAGS = """\
### llama-server's flags

Any other flag that `llama-server --help` lists is a key too, with llama-server's default. It may
be written long (`ctx-size`), short (`c`), negative (`no-mmap`) or as its variable
(`LLAMA_ARG_CTX_SIZE`). The gateway reads or sets these:"""

COMMANDS = """\
## Commands

A command that talks to a running gateway finds it at `--url` or `LLAMA_GATEWAY_URL`. Without one,
it calls 127.0.0.1 and follows the variables for the port, the prefix and the certificate. It sends
the key in `LLAMA_GATEWAY_ADMIN_KEY`, `LLAMA_GATEWAY_API_KEY` or `LLAMA_API_KEY`, or else the
[admin token](security.md#the-admin-token). Every command takes `--help`."""

METRICS = f"""\
## Metrics

`GET /metrics` serves these series. Each name starts with `{METRIC_PREFIX}`. The usual `process_*`
series describe the gateway's own process. No label takes a value that a client chose."""

FAMILIES = """\
## Model families

A model's family is found from its chat template, and never from its name. These are the templates
in llama.cpp's source, by the `dialect` that each gets. `worker` means that llama-server renders
and parses."""


def settings() -> Iterator[str]:
    yield SETTINGS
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


def preset_keys() -> Iterator[str]:
    described = [key for key in (*OWN_KEYS, FORCE, *REQUEST_KEYS) if key.description]
    sampling = sorted(key.name for key in REQUEST_KEYS if not key.description)
    yield PRESET_KEYS
    yield _key_table(key for key in described if key.target[0] != "worker")
    yield (
        "These flags of llama-server apply to each request too, with its meanings and defaults: "
        f"{_names(sampling)}."
    )
    yield WORKER_KEYS
    yield _key_table(key for key in described if key.target[0] == "worker")
    yield FLAGS
    yield _table(("Key", "What the gateway does"), meanings.FLAGS.items())
    yield (
        "These never reach a worker, and only `models-dir` and `models-max` have an effect: "
        f"{_names(key.name for key in ROUTER_KEYS)}."
    )


def commands() -> Iterator[str]:
    yield COMMANDS
    for name, command in every_command().items():
        context = click.Context(command)
        yield f"### {name}"
        yield "    " + " ".join(["llama-gateway", name, *command.collect_usage_pieces(context)])
        yield from _paragraphs(command)
        options = _options(command)
        if Settings.model_fields.keys() - WITHOUT_FLAG <= {option.name for option in options}:
            yield "It takes the [settings](#settings) as options."
            options = [option for option in options if option.name not in Settings.model_fields]
        if options:
            rows = (_option_row(option, context) for option in options)
            yield _table(("Option", "Meaning"), rows)


def metrics() -> Iterator[str]:
    yield METRICS
    rows = (
        (f"`{_series_name(family)}`", family.type, _names(labels), family.documentation)
        for family, labels in _metric_families()
    )
    yield _table(("Name", "Type", "Labels", "Meaning"), sorted(rows))


def label_values() -> Iterator[str]:
    yield "### Label values"
    yield (
        f"A request's `outcome` is one of {_names(OUTCOMES)}. A replica's `state` is one of "
        f"{_names(State)}. In the `token_usage` series, `kind` is `processed` or `cached` for a "
        "prompt, and `reasoning` or `answer` for a reply. In the `tokens` series it is `prompt`, "
        "`cached`, `output` or `reasoning`."
    )
    misses = {
        cause: f"{_sentence(what.format(message_index='`message_index`'))} {advice}"
        for cause, (what, advice) in why.CAUSES.items()
    }
    shortfalls = {cause: meanings.SHORTFALLS[cause] for cause in get_args(Shortfall)}
    evictions = {reason: meanings.EVICTIONS[reason] for reason in EVICTIONS}
    yield _value_table("`cause` of a cache miss", misses)
    yield _value_table("`cause` of a degraded worker", shortfalls)
    yield _value_table("`reason` of an eviction", evictions)


def repairs() -> Iterator[str]:
    known = why.REPAIRS | meanings.MORE_REPAIRS
    repaired = {
        kind: known["history" if kind.startswith("history_") else kind]
        for kind in sorted(kinds.REPAIRS)
    }
    recoveries = meanings.EARLY_ENDS | why.RECOVERIES
    recovered = {kind: recoveries[kind] for kind in sorted(kinds.RECOVERIES)}
    yield "### Repairs"
    yield _value_table("`kind` of a repair", repaired)
    yield _value_table("`kind` of a recovery", recovered)


def alerts() -> Iterator[str]:
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"]
    rows = (
        (f"`{rule['alert']}`", f"`{' '.join(rule['expr'].split())}`", rule.get("for", ""))
        for rule in group["rules"]
    )
    yield "### Alerts"
    yield _table(("Alert", "Condition", "For"), rows)


def families() -> Iterator[str]:
    yield FAMILIES
    rows = ((f"`{name}`", ", ".join(found)) for name, found in meanings.FAMILY_TEMPLATES.items())
    yield _table(("Dialect", "Templates"), rows)


def reference() -> str:
    parts = (settings, preset_keys, commands, metrics, label_values, repairs, alerts, families)
    return "\n\n".join([OPENING, *(block for part in parts for block in part())]) + "\n"


def _key_table(keys: Iterable[Key]) -> str:
    ordered = sorted(keys, key=lambda key: key.name)
    rows = ((f"`{key.name}`", _key_default(key), _key_meaning(key)) for key in ordered)
    return _table(("Key", "Default", "Meaning"), rows)


def _key_default(key: Key) -> str:
    scope, field = key.target
    value = getattr({"worker": WorkerSpec(""), "profile": Profile()}.get(scope), field, None)
    if isinstance(value, bool):
        return f"`{value}`".lower()
    if isinstance(value, float) and value:
        return f"`{value:g}`"
    return f"`{value}`" if value else meanings.UNSET_KEYS.get(key.name, "None")


def _key_meaning(key: Key) -> str:
    choices = key.type.schema.get("anyOf", [{}])[0].get("enum", [])
    words = [choice for choice in choices if isinstance(choice, str)]
    listed = f" It is one of {_names(words)}." if 0 < len(words) <= MOST_CHOICES_SHOWN else ""
    return key.description + listed + ("" if key.inherited else " It is not inherited.")


def _value_table(label: str, values: dict[str, str]) -> str:
    rows = ((f"`{value}`", _sentence(meaning)) for value, meaning in values.items())
    return _table((label, "Meaning"), rows)


def _sentence(text: str) -> str:
    return (text if text.startswith("llama") else text[0].upper() + text[1:]).rstrip(".") + "."


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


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
    REFERENCE.write_text(reference(), encoding="utf-8")
