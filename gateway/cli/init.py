"""`llama-gateway init`: a preset file for the models that are on this machine."""

import re
from contextlib import suppress
from pathlib import Path

import click
import jinja2

from backends.errors import BackendError
from backends.gguf.info import read_summary
from backends.gguf.whole import require_whole
from backends.programs.command import own_command
from backends.stores.every import discover
from backends.stores.found import Found
from gateway.cli.options import read_settings
from gateway.cli.terminal import printable
from gateway.presets.starter import starter_preset
from gateway.prompt.template.jinja import inputs_of
from gateway.prompt.template.thinking import SWITCHES

HEADER = """\
; The models that were found on this machine. Their files stay where they are.
; Rename a section to change the name that clients ask for. Any llama-server flag is a key.

; Every model gets the context that this machine holds. `ctx-size` in a section gives it another.
[*]
max-ctx-size = auto
"""


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="models.ini")
def init(file: Path) -> None:
    """Write a preset file for the models on this machine. It never overwrites one."""
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        raise click.UsageError("this writes INI, so give the file the ending .ini")
    models = discover(read_settings({}).cache).models
    taken = {found.name.casefold() for found in models}
    blocks = [_block(found, taken) for found in models]
    has_models = any("\n[" in block for block in blocks)
    text = "\n".join([HEADER if has_models else starter_preset().read_text(), *blocks])
    try:
        with file.open("x", encoding="utf-8") as written:
            written.write(text)
    except FileExistsError:
        raise click.ClickException(f"{file} exists, and is left as it is; name another") from None
    except (OSError, UnicodeError) as error:
        raise click.ClickException(f"cannot write {file}: {error}") from error
    found = "1 model" if len(models) == 1 else f"{len(models)} models"
    click.echo(f"Wrote {file}, with {found if has_models else 'the starter models'}.")
    click.echo(f"Next: {own_command()} serve {file}", err=True)


def _block(found: Found, taken: set[str]) -> str:
    name = re.sub(r"[][]", "_", printable(found.name))
    if fault := found.fault or _fault_of_file(found):
        return f"; {name} is left out, since {printable(fault)}.\n"
    lines = [f"; From the {found.source} store.", f"[{name}]"]
    lines += [f"{key} = {_value(value)}" for key, value in found.keys.items()]
    if _has_thinking_switch(found.keys["model"]):
        lines += ["reasoning = off", "", "; The same worker, with thinking on."]
        thinking = f"{name}-think"
        while thinking.casefold() in taken:
            thinking += "-on"
        lines += [f"[{thinking}]", f"extends = {_value(name)}", "reasoning = on"]
    return "\n".join(lines) + "\n"


def _fault_of_file(found: Found) -> str | None:
    try:
        require_whole(found.keys["model"])
    except BackendError as error:
        return str(error)
    return None if all(map(str.isprintable, found.keys.values())) else "its path is not plain text"


def _value(text: str) -> str:
    is_json_list = text.startswith('["')
    needs_quotes = not is_json_list and re.search(r"""[;#]|^["'\s]|\s$""", text)
    return '"' + text.replace('"', '\\"') + '"' if needs_quotes else text


def _has_thinking_switch(path: str) -> bool:
    with suppress(BackendError, jinja2.TemplateError):
        return not inputs_of(read_summary(path).chat_template).isdisjoint(SWITCHES)
    return False
