"""The commands of `llama-gateway`, for its reference and its pinned surface."""

import click

from gateway.cli.main import main


def every_command(group: click.Group = main, prefix: str = "") -> dict[str, click.Command]:
    """By name, such as `disk free`, in alphabetical order."""
    context, found = click.Context(group), {}
    for name in sorted(group.list_commands(context)):
        found[prefix + name] = command = group.get_command(context, name)
        if isinstance(command, click.Group):
            found |= every_command(command, f"{prefix}{name} ")
    return found
