"""One /completion, as the events of llama-server's stream."""

import time
from collections.abc import Iterator
from contextlib import closing
from threading import Event
from typing import Any

from backends.engine.context import Context
from backends.engine.errors import Refusal, lacking
from backends.engine.output import Output
from backends.engine.requests import Completion
from backends.engine.sampling import Sampler, probabilities

Json = dict[str, Any]


class Generation:
    def __init__(self, context: Context, request: Completion, most_tokens: int) -> None:
        self._context, self._request = context, request
        self._prompt = _prompt(request, context)
        self._room = context.size - len(self._prompt)
        asked = request.max_tokens if request.n_predict is None else request.n_predict
        self._limit = min(limit for limit in (asked, most_tokens, self._room) if limit >= 0)
        self._output = Output(request.stop)
        self._tokens: list[int] = []
        self._cached = 0
        self._began = self._prompt_read = 0.0
        self._stop_type = "" if self._limit else "limit"

    def events(self, cancelled: Event) -> Iterator[Json]:
        context, request = self._context, self._request
        with closing(Sampler(request, context.vocabulary, context.size, self._prompt)) as sampler:
            self._began = time.perf_counter()
            self._cached = context.read_prompt(self._prompt, request.cache_prompt, cancelled)
            self._prompt_read = time.perf_counter()
            yield from self._chunks(sampler, cancelled)
        yield self._event("", []) | {
            "stop": True,
            "stop_type": self._stop_type,
            "stopping_word": self._output.stopping_word,
            "truncated": self._stop_type == "limit" and len(self._tokens) == self._room,
            "timings": self._timings(),
        }

    def _chunks(self, sampler: Sampler, cancelled: Event) -> Iterator[Json]:
        context, request, output, vocabulary = (
            self._context,
            self._request,
            self._output,
            self._context.vocabulary,
        )
        preserved = set(map(vocabulary.single, request.preserved_tokens))
        odds: list[Json] = []
        while not self._stop_type and not cancelled.is_set():
            logits = context.logits()
            token = sampler.choose(logits)
            self._tokens.append(token)
            if request.n_probs > 0:
                odds.append(probabilities(logits, token, request.n_probs, vocabulary))
            if vocabulary.is_end(token):
                self._stop_type = "eos"
            else:
                output.add(vocabulary.piece(token, token in preserved))
                if output.stopping_word:
                    self._stop_type = "word"
                elif len(self._tokens) >= self._limit:
                    self._stop_type = "limit"
            if self._stop_type or not output.mid_character:
                event = self._event(output.take(last=bool(self._stop_type)), [token])
                if odds:
                    event["completion_probabilities"], odds = odds, []
                if request.timings_per_token:
                    event["timings"] = self._timings()
                yield event
            if not self._stop_type:
                sampler.accept(token)
                context.append([token])

    def _event(self, content: str, tokens: list[int]) -> Json:
        counts = {"tokens_predicted": len(self._tokens), "tokens_evaluated": len(self._prompt)}
        return {
            "index": 0,
            "content": content,
            "tokens": tokens,
            "stop": False,
            "id_slot": 0,
        } | counts

    def _timings(self) -> Json:
        timings: Json = {"cache_n": self._cached}
        for name, count, seconds in (
            ("prompt", len(self._prompt) - self._cached, self._prompt_read - self._began),
            ("predicted", len(self._tokens), time.perf_counter() - self._prompt_read),
        ):
            timings |= {
                f"{name}_n": count,
                f"{name}_ms": 1000 * seconds,
                f"{name}_per_token_ms": 1000 * seconds / max(count, 1),
                f"{name}_per_second": count / (seconds or 1),
            }
        return timings

    def whole(self, cancelled: Event) -> Json:
        """The answer to a request that does not stream."""
        events = list(self.events(cancelled))
        answer = events[-1] | {"content": "".join(event["content"] for event in events)}
        if self._request.return_tokens:
            answer["tokens"] = self._tokens
        if self._request.n_probs > 0:
            odds = (event.get("completion_probabilities", ()) for event in events)
            answer["completion_probabilities"] = [entry for entries in odds for entry in entries]
        return answer


def _prompt(request: Completion, context: Context) -> list[int]:
    prompt = request.prompt
    if isinstance(prompt, dict):
        raise lacking("images and audio")
    has_parts = isinstance(prompt, list) and len(prompt) > 1
    if has_parts and all(isinstance(part, str) for part in prompt):
        raise lacking("several prompts in one request")
    if request.json_schema is not None and not request.grammar:
        raise lacking("`json_schema` on /completion")
    tokens = context.vocabulary.mixed(prompt, add_special=True)
    if not tokens:
        raise Refusal(400, "The prompt is empty.")
    if len(tokens) >= context.size:
        message = (
            f"request ({len(tokens)} tokens) "
            f"exceeds the available context size ({context.size} tokens)"
        )
        raise Refusal(
            400,
            message,
            type="exceed_context_size_error",
            n_prompt_tokens=len(tokens),
            n_ctx=context.size,
        )
    return tokens
