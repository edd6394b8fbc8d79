"""Recognises other servers' words for a prompt that does not fit."""

import re

from backends.errors import WorkerRefused

TOO_LONG = re.compile(
    r"context[ _](length|window|size)|maximum (model|prompt) length|(prompt|input) is too long"
    r"|input token count.{0,20} exceeds|`inputs` tokens \+ `max_new_tokens`"
    r"|maximum allowed (input )?length|reduce the length of the messages|model token limit"
    r"|prompt token count.{0,20} exceeds",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"(?:context (?:length|window|size)|(?:model|prompt) length|tokens allowed)\D{1,15}(\d+)"
    r"|> (\d+)"
)
_COUNT = re.compile(r"(\d{1,9})\W+(?:input )?tokens|(?:length|count) \D?(\d{1,9})")


def in_our_terms(refusal: WorkerRefused, said: str) -> WorkerRefused:
    """A prompt that is too long, as llama-server would report it. `said` is the error's text."""
    if refusal.status not in (400, 413, 422) or not TOO_LONG.search(said):
        return refusal
    error = refusal.error | {"type": "exceed_context_size_error"}
    if found := _LIMIT.search(str(refusal)):
        limit = int(found[1] or found[2])
        counts = _COUNT.findall(str(refusal))
        if larger := [size for pair in counts if (size := int("".join(pair))) > limit]:
            error |= {"n_ctx": limit, "n_prompt_tokens": larger[0]}
    return WorkerRefused(400, error)
