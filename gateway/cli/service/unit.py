"""The text of a systemd user unit. Each of its keys has its own rules for escaping."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from gateway.cli.terminal import printable

MARK = "# Written by `llama-gateway service install`."
_PLAIN = re.compile(r"[A-Za-z0-9_/.,:=+@-]+")
_UNIT = """\
{mark}
[Unit]
Description=llama-gateway

[Service]
Type=exec
# Relative paths in the presets start here.
WorkingDirectory=-{folder}
# The settings and keys.
EnvironmentFile={environment}
ExecStart={command}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
SyslogIdentifier=llama-gateway
Restart=on-failure
RestartSec=5

# Only the gateway gets SIGTERM. By default its workers would too, in the middle of their answers.
KillMode=mixed
# More than --drain-seconds, --slot-save-seconds and a worker's stop-timeout together.
TimeoutStopSec={stop_seconds}
# By default, a worker that runs out of memory would stop the whole service.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def unit_text(argv: Sequence[str], folder: Path, environment: Path, stop_seconds: int) -> str:
    if not _PLAIN.fullmatch(argv[0]):
        # systemd refuses a program whose path has a quote or a backslash, however it is escaped.
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    return _UNIT.format(
        mark=MARK,
        # The last slash keeps a final space or backslash of the name from ending the line.
        folder=_path(str(folder).rstrip("/") + "/"),
        # systemd reads this path as a pattern.
        environment=_path(re.sub(r"[\\*?\[]", r"\\\g<0>", str(environment))),
        command=" ".join(map(_word, argv)),
        stop_seconds=stop_seconds,
    )


def _path(path: str) -> str:
    """A path takes no quotes and no escapes."""
    if re.search("[\x00-\x1f\ud800-\udfff]", path):
        raise click.ClickException(f"a unit cannot name {printable(path)}; use another folder")
    return path.replace("%", "%%")


def _word(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("$", "$$")
    # Python holds a byte that is not UTF-8 as U+DC00 plus the byte.
    escaped = re.sub("[\x00-\x1f\udc80-\udcff]", lambda c: f"\\x{ord(c[0]) & 0xFF:02x}", escaped)
    return f'"{escaped}"'
