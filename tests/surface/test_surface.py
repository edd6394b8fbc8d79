"""What programs are written against. A release may add to `surface.json`, never take from it."""

import json
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from backends.programs.flags import known_flags
from gateway.access.caller import Caller
from gateway.app import create_app
from gateway.core import Gateway
from gateway.presets.catalog import Catalog
from gateway.presets.keys import KEYS
from gateway.settings import Settings
from tests.support.commands import every_command

PINNED = Path(__file__).with_name("surface.json")


def gateway():
    return Gateway(Settings(), Catalog())


def routes():
    for route in create_app(gateway()).routes:
        for handler in route.route_handlers:
            access = next((kind for kind in ("public", "admin") if handler.opt.get(kind)), "key")
            for method in handler.http_methods - {"OPTIONS"}:
                yield f"{method} {route.path} ({access})"


def commands():
    for name, command in every_command().items():
        yield name
        for parameter in command.params:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield f"{name} {spelling}"


def settings():
    for name, field in Settings.model_fields.items():
        yield f"{name} = {field.get_default(call_default_factory=True)}"


def preset_keys():
    yield from KEYS
    for flag in known_flags():
        yield " ".join([flag.name, *flag.names, *flag.negatives, *flag.variables])


def metrics():
    lines = generate_latest(gateway().metrics.visible_to(Caller())).decode().splitlines()
    return [line.removeprefix("# TYPE ") for line in lines if line.startswith("# TYPE llama_")]


PARTS = [routes, commands, settings, preset_keys, metrics]


@pytest.mark.parametrize("part", PARTS)
def test_the_surface_is_as_pinned(part):
    assert sorted(set(part())) == json.loads(PINNED.read_text())[part.__name__]


if __name__ == "__main__":
    surface = {part.__name__: sorted(set(part())) for part in PARTS}
    PINNED.write_text(json.dumps(surface, indent=1) + "\n")
