"""Where the model's turn begins: inside a thought, after one, or inside a prefilled answer."""

from dataclasses import dataclass

from gateway.chat.messages import Assistant
from gateway.families.syntax import Family


@dataclass(frozen=True)
class Opening:
    lead: str = ""
    """The end of the prompt that the parser must see to know where it is."""
    answer: str = ""
    """The prefilled start of the answer."""
    thought_ended: bool = False
    in_call: bool = False
    """The answer is written as the arguments of a call that the prompt has begun."""


def open_turn(
    family: Family, prompt: str, think: bool | None, prefill: Assistant[str] | None
) -> tuple[str, Opening]:
    """The rendered prompt, with its thought closed if there is to be none, and with the prefill."""
    thought = family.thought
    answer, reasoning = (prefill.content, prefill.reasoning) if prefill else ("", "")
    if not thought:
        return prompt + answer, Opening(answer, answer)
    end = prompt[-200:].rstrip()
    is_open = end.endswith(thought.open)
    ended = not family.lead and end.endswith((thought.close, thought.ending.strip()))
    if answer.lstrip().startswith(thought.open) and thought.close not in answer:
        answer, reasoning = "", answer.lstrip().removeprefix(thought.open).lstrip("\n")
    elif is_open and answer.rstrip().endswith(thought.close):
        # The client knows that the template opens the thought, and has only closed it.
        answer, reasoning, think = "", answer.rstrip().removesuffix(thought.close), False
    must_be_closed = think is False and family.always_thinks
    if not is_open and not ended and (reasoning or must_be_closed):
        prompt, is_open = prompt + thought.open, True
    if is_open:
        prompt += reasoning
        if not answer and think is not False:
            return prompt, Opening(thought.open + reasoning)
        prompt, ended = prompt + thought.ending, True
    if answer and family.answer_open and not prompt.endswith(family.answer_open):
        prompt += family.answer_open[0]
    return prompt + answer, Opening(answer or family.lead, answer, ended)
