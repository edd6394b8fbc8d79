"""Codex takes its settings as TOML, from its config file or from flags.

It offers `apply_patch` only for a model in its catalogue. An entry there replaces its system
prompt, so whoever gives it a catalogue must also give it that prompt back.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from gateway.cli.agents.codex_prompt import own_prompt, saved
from gateway.cli.agents.formats import toml_lines
from gateway.cli.agents.target import KEY, PROVIDER, TIMEOUT_MS, Invocation, Target
from gateway.cli.options import read_settings

PROVIDER_TABLE = f"model_providers.{PROVIDER}"


def settings(target: Target) -> str:
    """Codex fetches the catalogue at each start, so that its list of models stays current."""
    can_search = _catalog(target)["web_search"] if target.client else read_settings({}).searxng_url
    config, provider = _config(target, bool(can_search)), _provider(target)
    if prompt := own_prompt():
        config["model_instructions_file"] = str(saved(prompt, ".md"))
        provider["model_catalog_url"] = target.url + _catalog_path(target)
    return "\n".join([*toml_lines(config), "", f"[{PROVIDER_TABLE}]", *toml_lines(provider)])


def invocation(target: Target, args: Sequence[str], env: Mapping[str, str]) -> Invocation:
    """The prompt goes into a copy of the catalogue, so that the user's own instructions win."""
    catalog = _catalog(target)
    config = _config(target, catalog["web_search"]) | {PROVIDER_TABLE: _provider(target)}
    if prompt := own_prompt():
        models = [entry | {"base_instructions": prompt} for entry in catalog["models"]]
        config["model_catalog_json"] = str(saved(json.dumps({"models": models}), ".json"))
    flags = [word for line in toml_lines(config) for word in ("-c", line)]
    return Invocation([*flags, *args], env)


def _config(target: Target, can_search: bool) -> dict[str, object]:
    return {
        "model": target.model,
        "model_provider": PROVIDER,
        "model_context_window": target.context,
        "model_auto_compact_token_limit": target.compact_at,
        **({} if can_search else {"web_search": "disabled"}),
    }


def _provider(target: Target) -> dict[str, object]:
    return {
        "name": PROVIDER,
        "base_url": target.openai_url,
        "wire_api": "responses",
        # Unlike `env_key`, a header from a variable may be left unset.
        "env_http_headers": {"x-api-key": KEY},
        "stream_idle_timeout_ms": TIMEOUT_MS,
        # Its own way to compact leaves out the tools, and so cannot use the prompt cache.
        "capabilities": {"remote_compaction": "v2"},
    }


def _catalog(target: Target) -> Any:
    assert target.client
    return target.client.call(_catalog_path(target))


def _catalog_path(target: Target) -> str:
    return f"/v1/codex/models?model={quote(target.model, safe='')}"
