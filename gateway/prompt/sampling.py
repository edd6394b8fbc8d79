"""Refuses the settings on which some builds of llama-server abort, instead of answering."""

import json
import re
from typing import Any

from gateway.chat.errors import bad_request
from gateway.chat.request import Json

_INT32 = (-(2**31), 2**31 - 1)
_FLOAT32 = (-3.4e38, 3.4e38)
_WHOLE_NUMBERS = (
    "top_k repeat_last_n dry_allowed_length dry_penalty_last_n n_probs min_keep n_keep n_discard "
    "n_indent n_cache_reuse id_slot"
)
_FRACTIONS = (
    "temperature top_p min_p typical_p top_n_sigma xtc_probability xtc_threshold dynatemp_range "
    "dynatemp_exponent repeat_penalty presence_penalty frequency_penalty dry_multiplier dry_base "
    "mirostat_tau mirostat_eta adaptive_target adaptive_decay"
)
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_WHOLE_NUMBERS.split(), _INT32),
    **dict.fromkeys(_FRACTIONS.split(), _FLOAT32),
    "mirostat": (0, 2),
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,9})(\.[0-9]{1,20})?")
# A literal, a class or a comment is matched only to be skipped.
_TOKEN_IN_GRAMMAR = re.compile(r'"(?:[^"\\]|\\.)*+"?|\[(?:[^\]\\]|\\.)*+\]?|#.*|<\[(\w+)\]>')
MAX_GRAMMAR_CHARACTERS = 2_000_000
MOST_KEYS = 10_000
"""The limit for one object, which llama-server reads in quadratic time."""
MOST_BIASES = 300_000
"""More than any vocabulary has tokens."""


def with_biases_as_pairs(fields: Json) -> Json:
    """People ban whole scripts, with more tokens than an object should have keys."""
    biases = fields.get("logit_bias")
    if not isinstance(biases, dict) or len(biases) <= MOST_KEYS:
        return fields
    if len(biases) > MOST_BIASES:
        raise bad_request(f"`logit_bias` has over {MOST_BIASES:,} entries.", "logit_bias")
    pairs = [[_token_or_text(key), bias] for key, bias in biases.items()]
    return fields | {"logit_bias": pairs}


def with_numbers(fields: Json) -> Json:
    """Clients that take their settings from the environment send numbers as text."""
    texts = (name for name in RANGES.keys() & fields.keys() if isinstance(fields[name], str))
    numbers = (name for name in texts if _NUMBER.fullmatch(fields[name]))
    return fields | {name: json.loads(fields[name]) for name in numbers}


def _token_or_text(key: str) -> int | str:
    return int(key) if key.isascii() and key.isdecimal() and len(key) < 10 else key


def _has_huge_object(fields: Json) -> bool:
    unseen: list[Any] = [fields]
    while unseen:
        container = unseen.pop()
        if isinstance(container, dict) and len(container) > MOST_KEYS:
            return True
        values = container.values() if isinstance(container, dict) else container
        unseen += [value for value in values if isinstance(value, (dict, list))]
    return False


def check_sampling(fields: Json) -> None:
    for name in RANGES.keys() & fields.keys():
        value, (low, high) = fields[name], RANGES[name]
        if not isinstance(value, int | float) or not low <= value <= high:
            raise bad_request(f"`{name}` must be a number from {low:g} to {high:g}.", name)
    if _has_huge_object(fields):
        raise bad_request(f"An object in the request has over {MOST_KEYS:,} keys.")
    if len(str(fields.get("grammar"))) > MAX_GRAMMAR_CHARACTERS:
        raise bad_request(f"`grammar` is over {MAX_GRAMMAR_CHARACTERS:,} characters.", "grammar")


def check_grammar_tokens(fields: Json, vocabulary_size: int) -> None:
    grammar = fields.get("grammar")
    if not vocabulary_size or not isinstance(grammar, str) or "<[" not in grammar:
        return
    for token in filter(None, _TOKEN_IN_GRAMMAR.findall(grammar)):
        if token.isdecimal() and (len(token) > 10 or int(token) >= vocabulary_size):
            message = (
                f"`grammar` names the token {token[:20]}, "
                f"and this model's tokens end at {vocabulary_size - 1}."
            )
            raise bad_request(message, "grammar")
