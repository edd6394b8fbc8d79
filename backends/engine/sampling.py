"""Choosing the next token, with llama.cpp's samplers in llama-server's order."""

import ctypes
from collections.abc import Iterator
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from backends.engine.candidates import Candidates
from backends.engine.errors import Refusal
from backends.engine.grammar import Grammar
from backends.engine.requests import Completion
from backends.engine.vocabulary import Vocabulary

LETTERS = {
    "e": "penalties",
    "d": "dry",
    "s": "top_n_sigma",
    "k": "top_k",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "x": "xtc",
    "t": "temperature",
}
ALIASES = {
    "temp": "temperature",
    "nucleus": "top_p",
    "typical": "typ_p",
    "typical_p": "typ_p",
    "typ": "typ_p",
}
MIROSTAT_CANDIDATES = 100


class Sampler:
    def __init__(
        self, request: Completion, vocabulary: Vocabulary, context_size: int, prompt: list[int]
    ) -> None:
        self._ids = np.arange(vocabulary.size, dtype=np.int32)
        self._bias = _bias(request, vocabulary)
        self._grammar = Grammar(request, vocabulary) if request.grammar else None
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for sampler in _samplers(request, vocabulary, context_size):
            llama.llama_sampler_chain_add(self._chain, sampler)
        # The penalties count the prompt too.
        penalties = (request.dry_multiplier, request.frequency_penalty, request.presence_penalty)
        if any(penalties) or request.repeat_penalty != 1:
            for token in prompt:
                llama.llama_sampler_accept(self._chain, token)

    def close(self) -> None:
        llama.llama_sampler_free(self._chain)
        if self._grammar:
            self._grammar.close()

    def choose(self, logits: NDArray[np.float32]) -> int:
        biased = logits + self._bias
        if np.isnan(biased).any():
            raise Refusal(500, "The model's output is not a number.")
        token = self._draw(Candidates(self._ids, biased))
        # Testing the whole vocabulary is slow, and the first draw usually fits.
        if self._grammar and not self._grammar.allows(token):
            candidates = Candidates(self._ids, biased)
            self._grammar.restrict(candidates)
            token = self._draw(candidates)
            if not self._grammar.allows(token):
                raise Refusal(400, "The samplers left no token that the grammar allows.")
        return token

    def accept(self, token: int) -> None:
        llama.llama_sampler_accept(self._chain, token)
        if self._grammar:
            self._grammar.accept(token)

    def _draw(self, candidates: Candidates) -> int:
        if not candidates.possible:
            raise Refusal(400, "The grammar and logit_bias leave no token to choose.")
        candidates.apply(self._chain)
        return candidates.selected


def _bias(request: Completion, vocabulary: Vocabulary) -> NDArray[np.float32]:
    bias = np.zeros(vocabulary.size, np.float32)
    pairs = request.logit_bias
    if isinstance(pairs, dict):
        pairs = [
            (int(key) if key.isdecimal() and len(key) < 11 else key, value)
            for key, value in pairs.items()
        ]
    for key, value in pairs:
        for token in (
            vocabulary.tokenize(key, parse_special=False) if isinstance(key, str) else [key]
        ):
            if 0 <= token < vocabulary.size and value is not True:
                bias[token] += -np.inf if value is False else value
    bias[vocabulary.suppressed + (vocabulary.ends if request.ignore_eos else [])] = -np.inf
    return bias


def _samplers(r: Completion, vocabulary: Vocabulary, context_size: int) -> Iterator[Any]:
    seed = r.seed % 2**32
    if r.mirostat:
        yield llama.llama_sampler_init_temp(r.temperature)
        if r.mirostat == 1:
            yield llama.llama_sampler_init_mirostat(
                vocabulary.size, seed, r.mirostat_tau, r.mirostat_eta, MIROSTAT_CANDIDATES
            )
        else:
            yield llama.llama_sampler_init_mirostat_v2(seed, r.mirostat_tau, r.mirostat_eta)
        return

    def window(tokens: int) -> int:
        return context_size if tokens < 0 else min(tokens, context_size)

    breakers = (ctypes.c_char_p * len(r.dry_sequence_breakers))(
        *(text.encode() for text in r.dry_sequence_breakers)
    )
    penalties = (r.repeat_penalty, r.frequency_penalty, r.presence_penalty)
    dry = (
        r.dry_multiplier,
        r.dry_base,
        r.dry_allowed_length,
        window(r.dry_penalty_last_n),
        breakers,
        len(breakers),
    )
    makers: dict[str, tuple[Any, ...]] = {
        "penalties": (
            llama.llama_sampler_init_penalties,
            vocabulary.size,
            window(r.repeat_last_n),
            *penalties,
        ),
        "dry": (llama.llama_sampler_init_dry, vocabulary.handle, *dry),
        "top_n_sigma": (llama.llama_sampler_init_top_n_sigma, r.top_n_sigma),
        "top_k": (llama.llama_sampler_init_top_k, r.top_k),
        "typ_p": (llama.llama_sampler_init_typical, r.typical_p, r.min_keep),
        "top_p": (llama.llama_sampler_init_top_p, r.top_p, r.min_keep),
        "min_p": (llama.llama_sampler_init_min_p, r.min_p, r.min_keep),
        "xtc": (llama.llama_sampler_init_xtc, r.xtc_probability, r.xtc_threshold, r.min_keep, seed),
        "temperature": (
            llama.llama_sampler_init_temp_ext,
            r.temperature,
            r.dynatemp_range,
            r.dynatemp_exponent,
        ),
    }
    for given in r.samplers:
        name = (LETTERS | ALIASES).get(given.replace("-", "_"), given.replace("-", "_"))
        if name in makers:
            make, *arguments = makers[name]
            yield make(*arguments)
    yield llama.llama_sampler_init_dist(seed)


def probabilities(
    logits: NDArray[np.float32], token: int, count: int, vocabulary: Vocabulary
) -> dict[str, Any]:
    """The model's own view, before any bias or sampler."""
    shifted = np.maximum(logits - logits.max(), np.finfo(np.float32).min)
    logprobs = shifted - np.log(np.exp(shifted).sum())
    count = min(count, len(logits))
    top = np.argpartition(-logprobs, count - 1)[:count].tolist()

    def entry(token: int) -> dict[str, Any]:
        piece = vocabulary.piece(token)
        text = piece.decode(errors="ignore")
        return {"id": token, "token": text, "bytes": list(piece), "logprob": float(logprobs[token])}

    return entry(token) | {
        "top_logprobs": [entry(each) for each in sorted(top, key=lambda each: -logprobs[each])]
    }
