"""The clients that `connect` knows. `launch` can start those that have a program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import click

from gateway.cli.agents import claude_code, codex, opencode
from gateway.cli.agents.formats import exports
from gateway.cli.agents.target import KEY, Invocation, Target
from gateway.cli.terminal import printable


@dataclass(frozen=True)
class Program:
    name: str
    install: str
    """The command that installs it."""
    invocation: Callable[[Target, Sequence[str], Mapping[str, str]], Invocation]
    """Adds the settings to the user's arguments and environment."""


@dataclass(frozen=True)
class Agent:
    title: str
    settings: Callable[[Target], str]
    where: str
    """Tells the user where the settings go."""
    least_context: int = 0
    """In a smaller one, its first prompt leaves too little room before it must compact."""
    program: Program | None = None

    def checked_context(self, model: str, context: int | None) -> int:
        if not context:
            raise click.ClickException(
                f"the context size of {model!r} is unknown. Set `ctx-size` in its preset."
            )
        if context < self.least_context:
            raise click.ClickException(
                f"{self.title} needs a context of at least {self.least_context} tokens, and "
                f"{model!r} has {context}. Set `ctx-size = {self.least_context}` or more in its "
                "preset, and multiply that by `parallel` if the preset sets it. With no preset "
                f"file, add `-- --ctx-size {self.least_context}` to `serve`. If the model was "
                "trained for less, choose another."
            )
        return context


def _cline(target: Target) -> str:
    return f"""\
API Provider:         OpenAI Compatible
Base URL:             {target.openai_url}
API Key:              the value of {KEY}, or any text if the gateway has no keys
Model ID:             {printable(target.model)}
Context Window Size:  {target.context}
Max Output Tokens:    {target.reply}"""


def _open_webui(target: Target) -> str:
    variables = {"OPENAI_API_BASE_URL": target.openai_url, "DEFAULT_MODELS": target.model}
    advice = f"Set the compaction threshold to {target.compact_at}."
    settings = exports(variables, "OPENAI_API_KEY")
    return f"{settings}\n# The context holds {target.context} tokens. {advice}"


AGENTS = {
    "claude-code": Agent(
        "Claude Code",
        claude_code.settings,
        f"Run these in a shell, and then `claude --settings '{claude_code.NO_AUTO_MODE}'`.",
        claude_code.LEAST_CONTEXT,
        Program("claude", "npm install -g @anthropic-ai/claude-code", claude_code.invocation),
    ),
    "codex": Agent(
        "Codex",
        codex.settings,
        "Put this in ~/.codex/config.toml, above any table that is there.",
        16384,
        Program("codex", "npm install -g @openai/codex", codex.invocation),
    ),
    "opencode": Agent(
        "opencode",
        opencode.settings,
        "Add this to opencode.json, in your project or in ~/.config/opencode.",
        16384,
        Program("opencode", "npm install -g opencode-ai", opencode.invocation),
    ),
    "cline": Agent("Cline", _cline, "Enter these in Cline's API settings."),
    "open-webui": Agent(
        "Open WebUI", _open_webui, "Run these in the shell that first starts `open-webui serve`."
    ),
}
