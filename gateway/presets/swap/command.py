"""A llama-server command line as preset keys."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from backends.errors import BackendError
from backends.programs.flags import SECRET, Flag, Flags, binary_flags, known_flags
from gateway.presets.keys import KEYS
from gateway.presets.resolve import names_a_model
from gateway.presets.swap.builder import PresetBuilder
from gateway.presets.swap.macros import VARIABLE, from_environment
from gateway.presets.values import items

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(=|$)")
OF_A_ROUTER = {"models-dir", "models-preset"}
NO_FLAGS = Flags([])


@dataclass(frozen=True)
class Argument:
    """A flag with its values, or a stray word."""

    words: list[str]
    """As they were typed."""
    name: str = ""
    flag: Flag | None = None
    values: tuple[str, ...] = ()


def is_server(word: str) -> bool:
    program = re.split(r"[\\/]", from_environment(word))[-1]
    return bool(re.search(r"(?i)llama[-_]server|^server(\.exe)?$", program))


def starts_flag(word: str) -> bool:
    return bool(_FLAG.match(word))


def read_arguments(words: list[str], of_binary: Flags = NO_FLAGS) -> Iterator[Argument]:
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if not starts_flag(word):
            yield Argument([word])
            continue
        name, equals, attached = word.partition("=")
        flag = _find(name, of_binary)
        typed, given = [word], [attached] if equals else []
        while rest and len(given) < (flag.values if flag else 1) and _is_value(rest[-1], flag):
            typed.append(rest.pop())
            given.append(typed[-1])
        yield Argument(typed, name, flag, tuple(given))


def _find(name: str, of_binary: Flags) -> Flag | None:
    """A fork may give one of llama.cpp's short names to a flag of its own."""
    spelling = name.replace("_", "-")
    if listed := of_binary.get(name) or of_binary.get(spelling):
        return known_flags().get(listed.name) or listed
    return known_flags().get(spelling)


def _is_value(word: str, taker: Flag | None) -> bool:
    if not starts_flag(word):
        return True
    is_a_flag = word.startswith("--") or word.partition("=")[0] in known_flags()
    return taker is not None and not is_a_flag


def needs_its_command(words: list[str]) -> bool:
    """Whether keys cannot stand for it: a router, a script or an environment that names the
    model, or a fork that cannot be asked for its flags.
    """
    flags = [argument.flag for argument in read_arguments(words[1:]) if argument.name]
    names = {flag.name for flag in flags if flag}
    if names & OF_A_ROUTER or not any(map(names_a_model, names)):
        return True
    return None in flags and words[0] != "llama-server" and _listed_by(words[0]) is NO_FLAGS


def _listed_by(program: str) -> Flags:
    try:
        return binary_flags(from_environment(program))
    except BackendError:
        return NO_FLAGS


def carry_command(words: list[str], preset: PresetBuilder) -> None:
    program = words[0]
    has_own_flags = any(each.name and not each.flag for each in read_arguments(words[1:]))
    listed = _listed_by(program) if has_own_flags else NO_FLAGS
    if program != "llama-server" or listed is not NO_FLAGS:
        if shutil.which(from_environment(program)):
            preset.set("binary", program)
        else:
            preset.notes.append(
                f"{program} is not found here, so the gateway's llama-server is used; see `binary`"
            )
    position = 1
    for argument in read_arguments(words[1:], listed):
        position += len(argument.words)
        if argument.name:
            carry_argument(argument, preset)
        else:
            # Not quoted, since it may be a key.
            preset.notes.append(
                f"word {position} of the command is not a flag, and no flag takes it"
            )


def carry_argument(argument: Argument, preset: PresetBuilder) -> None:
    flag, name, given = argument.flag, argument.name, argument.values
    value = " ".join(given)
    if flag is None:
        preset.notes.append(f"{name} is not a known llama-server flag")
    elif flag.name in ("host", "port"):
        return
    elif flag.name == "alias":
        preset.flag_aliases += items(value)
    elif flag.name == "api-key" or (flag.name in KEYS and KEYS[flag.name].target[0] == "router"):
        preset.notes.append(f"{name} is a setting of the server, not of a model")
    elif flag.name in KEYS and flag.name not in known_flags():
        preset.notes.append(f"{name} has another meaning as a preset key; use `cmd` to pass it")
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
