"""Claude Code takes its settings from variables."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from gateway.cli.agents.formats import exports
from gateway.cli.agents.target import KEY, NO_KEY, TIMEOUT_MS, Invocation, Target

LEAST_CONTEXT = 32768
COMPACTION_MARGIN = 13000
"""Claude Code compacts this many tokens before it reaches the room that it keeps for a reply."""
NO_AUTO_MODE = '{"disableAutoMode":"disable"}'
"""Auto mode needs a check that only Anthropic's servers make. Without it, Claude Code asks."""
MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
OTHER_PROVIDERS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    *(
        f"CLAUDE_CODE_USE_{provider}"
        for provider in ("ANTHROPIC_AWS", "BEDROCK", "FOUNDRY", "GATEWAY", "MANTLE", "VERTEX")
    ),
)
"""Each of these would send the prompts to another provider, or that provider's key to us."""


def settings(target: Target) -> str:
    ours = exports(_variables(target), "ANTHROPIC_AUTH_TOKEN")
    return f"unset {' '.join(OTHER_PROVIDERS)}\n{ours}"


def invocation(target: Target, args: Sequence[str], env: Mapping[str, str]) -> Invocation:
    kept = {name: value for name, value in env.items() if name not in OTHER_PROVIDERS}
    ours = {name: str(value) for name, value in _variables(target).items()}
    key = {"ANTHROPIC_AUTH_TOKEN": env.get(KEY) or NO_KEY}
    return Invocation([*_permission_flags(args, env), *args], kept | ours | key)


def _variables(target: Target) -> dict[str, object]:
    return {
        "ANTHROPIC_BASE_URL": target.url,
        # Without this, an address or a model in the user's settings.json would beat ours.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": 1,
        **dict.fromkeys(MODEL_VARIABLES, target.model),
        # In a small context the margin would make it compact at every turn, and then give up.
        # With the margin added, it compacts where the room for the reply begins.
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": max(target.context, LEAST_CONTEXT + COMPACTION_MARGIN),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": target.reply,
        "API_TIMEOUT_MS": TIMEOUT_MS,
        "API_FORCE_IDLE_TIMEOUT": 0,
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": TIMEOUT_MS,
        "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS": TIMEOUT_MS,
        # It then labels its side requests, which the gateway runs without thinking.
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": 1,
        # These three would run the whole conversation again, with thinking, for one line of text.
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
        "CLAUDE_CODE_ENABLE_AWAY_SUMMARY": 0,
        "CLAUDE_CODE_DISABLE_AGENT_PROGRESS_SUMMARIES": 1,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    }


def _permission_flags(args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Take auto mode away, unless the user chose it. Naming a mode would overrule theirs."""
    folder = env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    given = _value_of("--settings", args)
    modes = (
        _value_of("--permission-mode", args),
        _default_mode(given),
        _default_mode(str(Path(folder, "settings.json"))),
    )
    if next(filter(None, modes), "") == "auto":
        return []
    # Only the last --settings counts. The other flag is how a program that embeds it adds limits.
    return ["--managed-settings" if given else "--settings", NO_AUTO_MODE]


def _value_of(flag: str, args: Sequence[str]) -> str:
    words = [part for word in args for part in word.split("=", word.startswith(f"{flag}="))]
    return next((value for name, value in reversed([*pairwise(words)]) if name == flag), "")


def _default_mode(source: str) -> object:
    """`source` is JSON or a file's path. Claude Code itself reports one that cannot be read."""
    try:
        text = source if source.lstrip().startswith("{") else Path(source).read_bytes()
        return json.loads(text)["permissions"]["defaultMode"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
