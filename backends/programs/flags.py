"""llama-server's flags: those we know of, those a binary has, and how it spells them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from backends.causes import system_cause
from backends.errors import BackendError

HELP_TIMEOUT = 60
SECRET = frozenset({"hf-token", "api-key"})
"""Any user of the machine can read a command line, so these never go on one."""

_NAME = r"--?[A-Za-z][\w.-]*"
_HEAD = re.compile(rf"({_NAME}(?:, +{_NAME})*)(?: (\S.*?))?(?: {{2,}}|$)")
_HELP_COLUMN = 40


@dataclass(frozen=True)
class Flag:
    name: str
    """The canonical long name, without dashes."""
    names: tuple[str, ...]
    negatives: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    values: int = 1
    kind: str = "text"
    """What the value is: switch, toggle (on, off or auto), integer, number, layers, path,
    paths or text.
    """
    hint: str = ""
    """What a binary's help shows in place of the value, such as the list of choices."""

    def negated_by(self, key: str) -> bool:
        return key in self.negative_keys()

    def negative_keys(self) -> list[str]:
        variables = self.variables if self.negatives else ()
        return [
            *(name.lstrip("-") for name in self.negatives),
            *(name.replace("_ARG_", "_ARG_NO_") for name in variables if "_ARG_" in name),
        ]


class Flags:
    """A set of flags, looked up by any of their spellings without the leading dashes."""

    def __init__(self, flags: Iterable[Flag]) -> None:
        self._flags = list(flags)
        self._by_key = {
            key: flag for flag in self._flags for key in (*flag.variables, *flag.negative_keys())
        }
        self._by_key |= {
            name.lstrip("-"): flag for flag in self._flags for name in (flag.name, *flag.names)
        }

    def get(self, key: str) -> Flag | None:
        return self._by_key.get(key.lstrip("-"))

    def spellings(self) -> list[str]:
        return list(self._by_key)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __iter__(self) -> Iterator[Flag]:
        return iter(self._flags)


@cache
def known_flags() -> Flags:
    """The flags of every build we have looked at.

    The last of a row's names is the canonical one.
    """
    lines = Path(__file__).with_name("flags.tsv").read_text(encoding="utf-8").splitlines()
    flags = []
    for line in lines[1:]:
        names, negatives, variables, (values,), (kind,) = (
            tuple(cell.split()) for cell in line.split("\t")
        )
        flags.append(Flag(names[-1].lstrip("-"), names, negatives, variables, int(values), kind))
    return Flags(flags)


def binary_flags(binary: str) -> Flags:
    """The flags that this llama-server lists in its `--help`."""
    path = shutil.which(binary)
    if path is None:
        raise BackendError(f"{binary} is not an executable file; give the path of a llama-server")
    stat = os.stat(path)
    answer = _ask(path, stat.st_mtime_ns, stat.st_size)
    if isinstance(answer, str):
        raise BackendError(answer)
    return answer


@cache
def _ask(path: str, _mtime: int, _size: int) -> Flags | str:
    """The flags, or why there are none. A failure to run is raised, so that it is not cached."""
    done = run_help(path)
    flags = Flags(_canonical(flag) for flag in parse_help(done.stdout))
    if "model" in flags:
        return flags
    lines = done.stderr.strip().splitlines()
    cause = lines[-1] if lines else f"exit status {done.returncode}"
    return f"{path} --help lists no --model flag ({cause}); give the path of a working llama-server"


def run_help(binary: str, *words: str) -> subprocess.CompletedProcess[str]:
    """LLAMA_ARG_ variables are withheld, since one with a bad value would stop the program."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
    try:
        return subprocess.run(
            [binary, "--help", *words],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=HELP_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = system_cause(error) or error
        raise BackendError(f"could not run {binary} --help: {cause}") from error


def parse_help(text: str) -> Iterator[Flag]:
    for entry in re.split(r"\n(?=-)", text):
        head = _HEAD.match(entry.partition("\n")[0])
        # A removed flag stays in the help, but using it stops the server.
        if head is None or "argument has been removed" in entry:
            continue
        names = tuple(re.split(r", +", head[1]))
        hint = head[2] if head[2] and head.start(2) != _HELP_COLUMN else ""
        if head[2] and head.start(2) == _HELP_COLUMN and not re.match(r"[a-z]+ ", head[2]):
            hint = head[2]
        values = 2 if re.fullmatch(r"[A-Z_]+ [A-Z_]+", hint) else int(bool(hint))
        split = len(names) if values else _first_negative(names)
        variables = tuple(re.findall(r"\(env: (\w+)\)", entry))
        name = names[split - 1].lstrip("-")
        yield Flag(
            name,
            names[:split],
            names[split:],
            variables,
            values,
            "text" if values else "switch",
            hint,
        )


def _first_negative(names: tuple[str, ...]) -> int:
    """Negative names follow the last positive long name: `-kvo, --kv-offload, -nkvo,
    --no-kv-offload`.
    """
    positives = [
        i for i, name in enumerate(names) if name.startswith("--") and not name.startswith("--no-")
    ]
    has_negative = any(name.startswith("--no-") for name in names)
    return positives[-1] + 1 if positives and has_negative else len(names)


def _canonical(flag: Flag) -> Flag:
    known = next(filter(None, map(known_flags().get, reversed(flag.names))), None)
    if known is None:
        return flag
    if known.negated_by(flag.name):
        return replace(flag, name=known.name, names=(), negatives=flag.names)
    return replace(flag, name=known.name)


def arguments(options: Mapping[str, str], flags: Flags) -> list[str]:
    """The command-line words for a worker's options.

    Flags that `flags` lacks, and secrets, are left out.
    """
    words: list[str] = []
    for name, value in options.items():
        flag = flags.get(name)
        if flag is None or flag.name in SECRET:
            continue
        if flag.values == 0:
            words += (flag.negatives if value in ("false", "off") else flag.names)[-1:]
        else:
            words += [flag.names[-1], *(value.split(maxsplit=1) if flag.values == 2 else [value])]
    return words
