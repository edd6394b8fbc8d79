"""The certificate with which `serve` speaks HTTPS."""

import ssl
from pathlib import Path
from typing import NoReturn

import click

from gateway.settings import Settings


def server_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.ssl_cert_file or settings.ssl_key_file):
        return None
    if not (settings.ssl_cert_file and settings.ssl_key_file):
        raise click.UsageError(
            "HTTPS needs both --ssl-cert-file and --ssl-key-file, which may be the same file."
        )
    certificate = _pem_file("--ssl-cert-file", settings.ssl_cert_file, "CERTIFICATE")
    key = _pem_file("--ssl-key-file", settings.ssl_key_file, "PRIVATE KEY")

    def refuse_passphrase() -> NoReturn:
        raise click.ClickException(
            f"--ssl-key-file: {key} has a passphrase. Write it without one with `openssl pkey`."
        )

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        raise click.ClickException(
            f"cannot serve HTTPS with {certificate} and {key} ({error.reason or 'damaged PEM'}). "
            "Give the key that belongs to the first certificate in the file."
        ) from error
    return context


def _pem_file(flag: str, path: Path, label: str) -> Path:
    """OpenSSL's own errors do not say which of the two files is at fault."""
    path = path.expanduser()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise click.ClickException(f"{flag}: cannot read {path}: {error.strerror}") from error
    if f"{label}-----".encode() not in content:
        raise click.ClickException(f"{flag}: {path} holds no {label.lower()} in PEM format")
    return path
