"""A grammar, and the triggers that wake a lazy one.

llama.cpp's own lazy grammar throws when the text that wakes it does not fit, which would end the
process. So the triggers are looked for here, and llama.cpp is only ever given a token that it has
just allowed.
"""

import re
from typing import Any

import llama_cpp as llama

from backends.engine.candidates import Candidates
from backends.engine.errors import Refusal
from backends.engine.requests import Completion, Trigger
from backends.engine.vocabulary import Vocabulary

TOKEN, WORD, PATTERN, FULL_PATTERN = range(4)


class Grammar:
    def __init__(self, request: Completion, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._awake = not request.grammar_lazy
        self._tokens: set[int] = set()
        self._patterns: list[re.Pattern[bytes]] = []
        # What was said while asleep, and each token's place in it.
        self._text = bytearray()
        self._starts: list[tuple[int, int]] = []
        if request.grammar_lazy and not request.grammar_triggers:
            raise Refusal(400, "A lazy grammar needs grammar_triggers.")
        for trigger in request.grammar_triggers:
            self._add(trigger)
        source = request.grammar.encode()
        self._sampler: Any = None
        if b"\0" not in source:
            self._sampler = llama.llama_sampler_init_grammar(vocabulary.handle, source, b"root")
        if not self._sampler:
            raise Refusal(400, "Failed to parse grammar.")

    def close(self) -> None:
        llama.llama_sampler_free(self._sampler)

    def allows(self, token: int) -> bool:
        if not self._awake:
            return True
        one = Candidates([token], 0)
        one.apply(self._sampler)
        return one.possible

    def restrict(self, candidates: Candidates) -> None:
        candidates.apply(self._sampler)

    def accept(self, token: int) -> None:
        """Take a token that it allows, other than an end token."""
        if self._awake:
            llama.llama_sampler_accept(self._sampler, token)
        elif token in self._tokens:
            self._wake([token])
        elif self._patterns:
            self._starts.append((len(self._text), token))
            self._text += self._vocabulary.piece(token)
            if (start := self._trigger_start()) is not None:
                self._wake(self._tokens_from(start))

    def _add(self, trigger: Trigger) -> None:
        value = trigger.value.encode()
        if trigger.type == TOKEN:
            self._tokens.add(trigger.token)
        elif trigger.type == WORD and (token := self._vocabulary.single(trigger.value)) is not None:
            self._tokens.add(token)
        else:
            patterns = {
                WORD: re.escape(value),
                PATTERN: value,
                FULL_PATTERN: rb"\A(?:%b)\Z" % value,
            }
            try:
                self._patterns.append(re.compile(patterns[trigger.type]))
            except (KeyError, re.error, OverflowError) as error:
                raise Refusal(400, f"Invalid grammar trigger {trigger.value!r}.") from error

    def _trigger_start(self) -> int | None:
        for pattern in self._patterns:
            if match := pattern.search(self._text):
                return match.start(
                    next((index for index, text in enumerate(match.groups(), 1) if text), 0)
                )
        return None

    def _tokens_from(self, start: int) -> list[int | None]:
        """The tokens from this byte on.

        The rest of one that began earlier is spelled out byte by byte.
        """
        whole = [(at, token) for at, token in self._starts if at >= start]
        rest = self._text[start : whole[0][0] if whole else None]
        return [
            *(self._vocabulary.byte_tokens.get(byte) for byte in rest),
            *(token for _, token in whole),
        ]

    def _wake(self, tokens: list[int | None]) -> None:
        self._awake = True
        self._text.clear()
        self._starts.clear()
        for token in tokens:
            if token is None or not self.allows(token):
                # A false alarm: the text stands, and the next trigger gets its chance.
                llama.llama_sampler_reset(self._sampler)
                self._awake = False
                return
            llama.llama_sampler_accept(self._sampler, token)
