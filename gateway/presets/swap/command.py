"""A llama-server command line as preset keys."""

import re
import shutil

from backends.programs.flags import SECRET, Flag, known_flags
from gateway.presets.keys import KEYS
from gateway.presets.swap.builder import PresetBuilder
from gateway.presets.swap.macros import VARIABLE, from_environment
from gateway.presets.values import items

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(=|$)")


def program_name(word: str) -> str:
    return re.split(r"[\\/]", from_environment(word))[-1]


def is_server(word: str) -> bool:
    return bool(re.search(r"(?i)llama[-_]server|^server(\.exe)?$", program_name(word)))


def carry_command(words: list[str], preset: PresetBuilder) -> list[str]:
    """Returns the aliases that the command gives."""
    program = words[0]
    rest = list(reversed(words[1:]))
    aliases: list[str] = []
    if program != "llama-server":
        if shutil.which(from_environment(program)):
            preset.set("binary", program)
        else:
            preset.notes.append(
                f"{program} is not found here, so the gateway's llama-server is used; see `binary`"
            )
    while rest:
        word = rest.pop()
        if not _FLAG.match(word):
            # Not quoted, since it may be a key.
            preset.notes.append(
                f"word {len(words) - len(rest)} of the command is not a flag, and no flag takes it"
            )
            continue
        name, equals, attached = word.partition("=")
        flag = known_flags().get(name.replace("_", "-"))
        given = [attached] if equals else []
        expected = flag.values if flag else 1
        while rest and len(given) < expected and not _starts_flag(rest[-1], flag):
            given.append(rest.pop())
        if flag is None:
            preset.notes.append(f"{name} is not a known llama-server flag")
        elif flag.name == "alias":
            aliases += items(" ".join(given))
        elif flag.name not in ("host", "port"):
            _carry_flag(flag, name, given, preset)
    return aliases


def _starts_flag(word: str, taker: Flag | None) -> bool:
    may_be_value = (
        taker is not None
        and not word.startswith("--")
        and word.partition("=")[0] not in known_flags()
    )
    return bool(_FLAG.match(word)) and not may_be_value


def _carry_flag(flag: Flag, name: str, given: list[str], preset: PresetBuilder) -> None:
    value = " ".join(given)
    if flag.name == "api-key" or (flag.name in KEYS and KEYS[flag.name].target[0] == "router"):
        preset.notes.append(f"{name} is a setting of the server, not of a model")
    elif flag.name in SECRET and not VARIABLE.fullmatch(value):
        preset.notes.append(f"{name} is a secret and is not printed; set `{flag.name}` yourself")
    elif flag.values == 0 and not given:
        negated = flag.negated_by(name.replace("_", "-").lstrip("-"))
        preset.set(flag.name, "false" if negated else "true")
    elif flag.values == 0:
        preset.set(name.lstrip("-"), value)
    elif given or flag.kind == "toggle":  # Older builds take `-fa` alone.
        preset.add(flag.name, value if given else "on")
    else:
        preset.notes.append(f"{name} has no value")
