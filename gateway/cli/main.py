"""The `llama-gateway` command."""

import importlib

import click

from backends.errors import BackendError
from gateway.chat.errors import GatewayError
from gateway.presets.model import PresetError

# Command to module. Each is imported only when it runs, so that small commands start at once.
COMMANDS = {
    **{name: name for name in ("serve", "check", "doctor", "install", "init", "chat", "render")},
    **dict.fromkeys(("ls", "pull", "rm"), "library"),
    **dict.fromkeys(("ps", "load", "unload", "logs", "cancel"), "workers"),
    **dict.fromkeys(("requests", "why"), "requests"),
    "disk": "disk",
    "service": "service.command",
    "launch": "launch",
    "connect": "connect",
    "token": "token",
    "probe": "probe.command",
    "import": "importer",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"gateway.cli.{COMMANDS[cmd_name]}")
        return next(
            item
            for item in vars(module).values()
            if isinstance(item, click.Command) and item.name == cmd_name
        )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (BackendError, GatewayError, PresetError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="llama-gateway")
def main() -> None:
    """A gateway in front of llama.cpp."""
