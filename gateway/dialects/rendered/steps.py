"""The requests of one rendered reply. Each continues the text so far, under the right grammar."""

from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import Step, against_ending, with_bias
from gateway.dialects.rendered.completion import Completion
from gateway.dialects.rendered.reading import Reading
from gateway.prompt.grammar.turn import Place, no_call_first

ALTERNATIVES = 4
"""How many of the likeliest tokens are asked for, to add up the probability of an end."""


class Steps:
    """Owns what is to be different about the next request."""

    def __init__(self, request: ChatRequest, completion: Completion, reading: Reading) -> None:
        self._request, self._reading = request, reading
        self.completion = completion
        self.end_tokens = set(completion.vocabulary.ends)
        self.end_bias: float | None = None
        self.thoughts_ended = 0
        """How many thoughts we have closed for the model. After two, it may open no other."""
        self.forbids_call = False
        """The next step must begin with text."""
        self._grammar_root: tuple[Place, int] = ("start", 0)
        """The place and the piece of the transcript at which the grammar last began."""

    def next(self, has_budget: bool) -> Step:
        request, completion, family = self._request, self.completion, self.completion.family
        grammar, written = self._grammar()
        body = completion.body(request, self._reading.transcript) | grammar
        if request.max_tokens is not None:
            body["n_predict"] = request.max_tokens - self._reading.position.output
        if self.end_bias is not None:
            body = against_ending(body, self.end_tokens, self.end_bias)
            body["n_probs"] = max(body.get("n_probs") or 0, ALTERNATIVES)
        if self.thoughts_ended > 1 and family.thought and not family.answer_open:
            body = with_bias(body, completion.vocabulary.ids_of(family.thought.openers), False)
        is_in_forced_thought = completion.is_forced and self._reading.parser.in_thought
        if request.stop or has_budget or self.end_bias or is_in_forced_thought:
            # We may hang up before the last event, which has the timings.
            body["timings_per_token"] = True
        return Step("/completion", body, written)

    def _grammar(self) -> tuple[Json, str]:
        """The step's grammar fields, and the text that this grammar has allowed so far."""
        parser, completion, family = self._reading.parser, self.completion, self.completion.family
        if self.forbids_call:
            self.forbids_call = False
            return {"grammar": no_call_first(family, may_be_empty=parser.has_answer)}, ""
        if not completion.prompt.grammar:
            return {}, ""
        has_begun = parser.has_answer or parser.calls_sent
        if parser.in_thought or not (parser.in_arguments or (completion.is_forced and has_begun)):
            self._grammar_root = (self._place, len(self._reading.transcript))
            return completion.grammar(self._place), ""
        place, piece = self._grammar_root
        written = self._reading.text_from(piece)
        prefill = completion.prompt.opening.answer
        if prefill and completion.is_forced and self._request.tool_choice != "required":
            opener = family.answer_open[0] if family.lead else ""
            place, written = "answer", opener + prefill + written
        return completion.grammar(place, from_here=True), written

    @property
    def _place(self) -> Place:
        reading = self._reading
        if reading.parser.in_thought:
            return "thought"
        has_begun = reading.transcript if self.completion.is_forced else reading.parser.has_answer
        return "answer" if has_begun else "start"
