"""`llama-gateway import`: a llama-swap file as a preset file."""

from pathlib import Path

import click

from gateway.cli.terminal import print_line
from gateway.presets.swap.config import read_config
from gateway.presets.swap.convert import WHOLE_FILE, Conversion
from gateway.presets.swap.write import preset_file


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="A new file to write, instead of printing.",
)
def import_(file: Path, output: Path | None) -> None:
    """Turn a llama-swap file into a YAML preset file.

    Lists on standard error what could not be carried over. Runs none of the commands,
    but asks a fork of llama-server for its --help.
    """
    config, doubts = read_config(file)
    result = Conversion(config)
    result.notes[WHOLE_FILE] += doubts
    if notes := {name: found for name, found in result.notes.items() if found}:
        print_line("Not carried over:", err=True)
    for name, found in notes.items():
        print_line(f"  {name}", err=True)
        for note in dict.fromkeys(found):
            print_line(f"    - {note}", err=True)
    if not result.presets:
        raise click.ClickException(f"{file}: no model could be carried over")
    text = preset_file(result.presets).encode()
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        with output.open("xb") as stream:
            stream.write(text)
    except OSError as error:
        raise click.ClickException(
            f"cannot write {output}: {error.strerror}; choose another name"
        ) from error
    print_line(f"Wrote {output}. Next: llama-gateway check {output}", err=True)
