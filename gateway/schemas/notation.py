"""The ways in which model families write values."""

from dataclasses import dataclass

_ESCAPES = (
    ("\\", "\\"),
    ('"', '"'),
    ("\n", "n"),
    ("\r", "r"),
    ("\t", "t"),
    ("\b", "b"),
    ("\f", "f"),
)


@dataclass(frozen=True, eq=False)
class Notation:
    quotes: tuple[str, ...] = ('"',)
    escapes: tuple[
        tuple[str, str], ...
    ] = ()  # (character, letter after the backslash); none means raw text
    also_raw: str = ""  # characters that may stand for themselves although they have an escape
    surrogate_pairs: bool = False
    bare_keys: bool = False
    true: tuple[str, ...] = ("true",)
    false: tuple[str, ...] = ("false",)
    null: tuple[str, ...] = ("null",)


JSON = Notation(escapes=(*_ESCAPES, ("/", "/")), surrogate_pairs=True)
PYTHON = Notation(
    quotes=('"', "'"),
    escapes=(*_ESCAPES, ("'", "'")),
    also_raw="\n\t",  # LFM2's templates write them so
    true=("True", "true"),
    false=("False", "false"),
    null=("None", "null"),
)
GEMMA = Notation(quotes=('<|"|>',), bare_keys=True)
RAW = Notation(quotes=("",))
