"""`llama-gateway token`."""

import click

from gateway.cli.client import Client, with_client
from gateway.settings import state_folder


@click.command()
@with_client
def token(client: Client) -> None:
    """Print the admin token of your gateway on this machine, if it has no keys.

    Send it as a key, or enter it in the console. It changes at each start.
    """
    if not client.admin_token:
        client.call("/health")  # If no gateway runs, this says so.
        raise click.ClickException(
            f"{state_folder()} has no admin token for {client.url}. A gateway with keys has "
            "none. Otherwise, run this on its machine, as its user and with its "
            "LLAMA_GATEWAY_STATE_DIR, and give --url the address that it listens on."
        )
    click.echo(client.admin_token)
