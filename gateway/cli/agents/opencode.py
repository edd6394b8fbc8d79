"""opencode takes its settings as JSON, from a file or a variable."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from gateway.cli.agents.target import KEY, PROVIDER, TIMEOUT_MS, Invocation, Target

CONFIG = "OPENCODE_CONFIG_CONTENT"
"""opencode lays this variable's settings over those of the user's files."""
BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "title", "summary", "compaction")
PLACEHOLDER = re.compile(r"\{(?=env:|file:)")
"""opencode replaces these with a variable's value or a file's text, before it reads the JSON."""


def settings(target: Target) -> str:
    return _as_json(_config(target), target)


def invocation(target: Target, args: Sequence[str], env: Mapping[str, str]) -> Invocation:
    config = _config(target)
    # The user's files may give an agent a model of its own, which would get the prompts instead.
    only_ours = {
        "enabled_providers": [PROVIDER],
        "agent": {name: {"model": config["model"]} for name in BUILT_IN_AGENTS},
    }
    config = _merged(_users_config(env), _merged(config, only_ours))
    return Invocation(args, {**env, CONFIG: _as_json(config, target)})


def _config(target: Target) -> dict[str, Any]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": PROVIDER,
        "options": {
            "baseURL": target.openai_url,
            "apiKey": f"{{env:{KEY}}}",
            **dict.fromkeys(("timeout", "headerTimeout", "chunkTimeout"), TIMEOUT_MS),
        },
        "models": {target.model: {"limit": {"context": target.context, "output": target.reply}}},
    }
    model = f"{PROVIDER}/{target.model}"
    return {
        "model": model,
        "small_model": model,
        "provider": {PROVIDER: provider},
        "agent": {"title": {"options": {"reasoningEffort": "none"}}},
    }


def _users_config(env: Mapping[str, str]) -> dict[str, Any]:
    """The variable may already hold settings, such as permissions, and they must stay."""
    try:
        config = json.loads(env.get(CONFIG) or "{}")
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise click.ClickException(
            f"{CONFIG} is not a plain JSON object, so no settings can be added to it. "
            "Remove any comments and trailing commas, or move it into opencode.json."
        )
    return config


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {name: _merged(below.get(name), value) for name, value in above.items()}


def _as_json(config: dict[str, Any], target: Target) -> str:
    name = json.dumps(target.model)[1:-1]
    return json.dumps(config, indent=2).replace(name, PLACEHOLDER.sub(r"\\u007b", name))
