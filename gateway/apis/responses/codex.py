"""The list of models in Codex's own format, which it reads from its `model_catalog_url`."""

from typing import Literal, TypedDict

from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromQuery

from gateway.access.caller import Caller
from gateway.apis.status import list_of_models, model_named
from gateway.chat.request import Json
from gateway.cluster.cluster import Cluster
from gateway.models import ListedModel, Models
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings

# Codex refuses an entry with no system prompt, and runs with no prompt at all if it is empty.
# This one stands in where the user has not put Codex's own in its place.
INSTRUCTIONS = """\
You are a coding agent in the user's terminal, and work on the files in the current folder.

- Read the code that a task concerns before you change it. Obey any AGENTS.md that covers a file.
- Edit files with the apply_patch tool, and run commands with the shell tool.
- Keep to the task, and follow the style of the code around it. Never undo the user's own changes.
- Do not commit, and delete nothing that you did not make, unless the user asks for it.
- Go on until the task is done, and check the result with the project's tests if it has any.
- End with a short account of what you changed, what you checked and what is left.
"""
# With no default level, Codex sends none until the user picks one, so the preset decides.
EFFORTS = {
    "none": "Answers without thinking",
    "low": "Thinks briefly",
    "medium": "Thinks for a while",
    "high": "Thinks at length",
}
FOR_EVERY_MODEL: Json = {
    "base_instructions": INSTRUCTIONS,
    "apply_patch_tool_type": "freeform",
    "shell_type": "shell_command",
    "supports_search_tool": True,
    "supports_parallel_tool_calls": True,
    "supports_reasoning_summaries": True,
    "supported_reasoning_levels": [
        {"effort": effort, "description": description} for effort, description in EFFORTS.items()
    ],
    "supported_in_api": True,
    "support_verbosity": False,
    "experimental_supported_tools": [],
    "truncation_policy": {"mode": "bytes", "limit": 10_000},  # As for a model that Codex lacks.
}


class CodexCatalog(TypedDict):
    models: list[Json]
    web_search: bool
    """Whether the hosted search tool works here. Codex ignores this key."""


@get("/v1/codex/models", summary="List the models in Codex's format")
async def codex_models(
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
    watch: NamedDependency[PresetWatch],
    settings: NamedDependency[Settings],
    caller: NamedDependency[Caller],
    model: FromQuery[str] = "",
) -> CodexCatalog:
    """Codex finds a model only by its exact name, so `model` adds an entry under any other."""
    listed = await list_of_models(models, cluster, watch, caller)
    by_name = {each["id"]: each for each in listed if not each["unlisted"]}
    shown = set(by_name)
    aliases = {alias: each for each in by_name.values() for alias in each["aliases"]}
    by_name |= {alias: each for alias, each in aliases.items() if alias not in shown}
    if model and model not in by_name:
        by_name[model] = await model_named(model, models, cluster, caller)
    entries = [
        _entry(name, each, "list" if name in shown else "hide", _may_see(each, models))
        | {"priority": place}
        for place, (name, each) in enumerate(by_name.items())
    ]
    return {"models": entries, "web_search": bool(settings.searxng_url)}


def _may_see(model: ListedModel, models: Models) -> bool:
    """Another server may take images without saying so, and Codex would withhold them."""
    preset = models.catalog.presets.get(model["id"])
    is_external = bool(preset and preset.worker.is_external)
    return is_external or "image" in model["architecture"]["input_modalities"]


def _entry(
    name: str, model: ListedModel, visibility: Literal["list", "hide"], may_see: bool
) -> Json:
    return FOR_EVERY_MODEL | {
        "slug": name,
        "display_name": model["display_name"],
        "description": model["description"],
        "visibility": visibility,
        "context_window": model["max_input_tokens"],
        "input_modalities": ["text", "image"] if may_see else ["text"],
    }
