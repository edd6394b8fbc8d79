"""A preset with some keys changed for one request, which is how `probe` tries a fix."""

from dataclasses import replace

from gateway.chat.errors import GatewayError, bad_request
from gateway.presets.keys import KEYS
from gateway.presets.model import Preset

FIELD = "try_preset"
NO_CHANGE = "The preset has these settings already."
TRIABLE = (
    *("dialect", "markers", "recover", "repair-history", "schema-in-prompt"),
    *("reasoning", "reasoning-budget", "force", "cache-prompt"),
)
"""None of these needs a load or reads a file."""


def with_trial(preset: Preset, keys: object) -> Preset:
    if not isinstance(keys, dict) or not keys.keys() <= set(TRIABLE):
        raise bad_request(f"`{FIELD}` is an object with any of {', '.join(TRIABLE)}.", FIELD)
    profile = preset.profile
    for name, text in keys.items():
        scope, target = KEYS[name].target
        try:
            value = KEYS[name].type.parse(str(text))
        except ValueError as expected:
            raise bad_request(f"In `{FIELD}`, {name} must be {expected}.", FIELD) from None
        if scope == "field":
            target, value = "fields", {**profile.fields, target: value}
        profile = replace(profile, **{target: value})
    if profile == preset.profile:
        raise GatewayError(409, NO_CHANGE, code="no_change", param=FIELD)
    return replace(preset, profile=profile)
