"""The grammar of a whole turn: a free thought, then calls or an answer that fit their schemas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gateway.families.syntax import Envelope, Family
from gateway.prompt.grammar.calls import SPACE, CallGrammar
from gateway.schemas.compile import Compiler
from gateway.schemas.gbnf import EMPTY, Rules, char_class, literal
from gateway.schemas.text import is_text, text_rule

# After an opener, one of these shows that the model is only talking about it.
# A space alone does not: the parser reads a call after it, which must not escape its schema.
MENTION = r"[`'\".,:;)*?!] | [ ] [^{\x5b< \n\t\r] | [ \n]? [<] [/]"
# So does prose, or the end of a code block, on a later line. A tool's name may stand there too.
MENTION_ON_ITS_LINE = r'"\n"{1,4} ([^{\x5b<` \n\t\r] | "```\n")'
Place = Literal["start", "thought", "answer"]
"""Where in the turn a step begins."""
PLACES: tuple[Place, ...] = ("start", "thought", "answer")


@dataclass(frozen=True)
class Grammar:
    rules: str
    roots: Mapping[Place, str]
    triggers: Mapping[Place, tuple[str, ...]] | None = None
    """If there are any, the grammar is lazy: it holds from the first of these markers on."""

    def text(self, place: Place) -> str:
        return f"root ::= {self.roots[place]}\n{self.rules}"


def lazy_grammar(family: Family, tools: Mapping[str, Any], *, may_think: bool) -> Grammar:
    """Any text, in which every call outside a thought is to one of `tools`."""
    rules, syntax, thought = Rules(), family.calls, family.thought
    calls = CallGrammar(rules, syntax, tools)
    mention = MENTION if syntax.name_comes_first else f"{MENTION} | {MENTION_ON_ITS_LINE}"
    blocks = [f"{_any_of(syntax.open)} ({calls.after_opener(several=True)} | {mention})"]
    starts = list(syntax.open)
    if syntax.bare and isinstance(syntax.arguments, Envelope):
        # Other JSON is an answer, so only a tool's name and its arguments' key commit to a call.
        envelope = syntax.arguments
        starts += [
            f'{{"{envelope.name_key}": "{name}", "{envelope.arguments_key}":' for name in tools
        ]
        blocks.append(calls.call)
    free = rules.without(starts)
    answer = rules.add(f"{free} (({' | '.join(blocks)}) {free})*")
    roots = dict.fromkeys(PLACES, answer)
    triggers = dict.fromkeys(PLACES, tuple(starts))
    if thought and may_think and not syntax.ends_thought:
        # A thought may quote or draft a call. The grammar sees only the text from its trigger on,
        # so the thought's own markers must be triggers too.
        closer = literal(thought.close)
        roots["thought"] = rules.add(f"{rules.without([thought.close])} ({closer} {answer})?")
        roots["start"] = f"{calls.space} {_any_of(thought.openers)} {roots['thought']} | {answer}"
        triggers["thought"] += (thought.close,)
        triggers["start"] += thought.openers
    return Grammar(rules.text(), roots, triggers)


def eager_grammar(
    family: Family, schema: Any, tools: Mapping[str, Any], *, several: bool, may_think: bool
) -> Grammar:
    """After any thought, only JSON that fits `schema` (unless it is None) or calls to `tools`."""
    rules, thought = Rules(), family.thought
    space = rules.add(SPACE)
    answers = []
    if schema is not None:
        value = _answer_rule(rules, schema)
        answers.append(f"{_any_of(family.answer_open)} {value}" if family.lead else value)
    calls = None
    if tools:
        calls = _calls(rules, family, tools, several=several)
        answers.append(calls)
    # Space around bare text would be part of it. Only the line breaks after a thought are not.
    padding, gap = (EMPTY, r'"\n"{0,2} ') if is_text(schema) else (space, "")
    answer = rules.add(_framed(family, " | ".join(answers), padding))
    if not thought:
        return Grammar(rules.text(), dict.fromkeys(PLACES, answer))

    # Most of a closer commits the model to the rest, since a token that also held what follows
    # could be refused.
    enders = [thought.close[:-3]]
    exits = [f"{literal(thought.close)} {gap}{answer}"]
    if calls and family.calls.ends_thought:
        enders += family.calls.open
        exits.append(calls)
    # The model may stop inside its thought. The turn then ends the thought for it and asks again.
    thinking = rules.add(f"{rules.without(enders)} ({' | '.join(exits)})?")
    start = f"{space} {literal(thought.open)} {thinking} | {answer}" if may_think else answer
    return Grammar(rules.text(), {"start": start, "thought": thinking, "answer": answer})


def no_call_first(family: Family, *, may_be_empty: bool) -> str:
    """Any text that does not begin as one of the family's calls does."""
    firsts = {opener[0] for opener in family.calls.open} | ({"{"} if family.calls.bare else set())
    points = sorted(map(ord, firsts))
    others = char_class([(0, 32), *((point, point) for point in points)], negated=True)
    return f"root ::= ({others} [^\\x00]*){'?' if may_be_empty else ''}\n"


def _answer_rule(rules: Rules, schema: Any) -> str:
    if is_text(schema):
        return text_rule(rules, schema)
    return Compiler(rules, schema, ordered=True).value(schema)


def _calls(rules: Rules, family: Family, tools: Mapping[str, Any], *, several: bool) -> str:
    """A rule for a reply that is calls alone."""
    calls = CallGrammar(rules, family.calls, tools)
    openers = family.calls.open
    if family.lead:
        # An opener that begins in the prompt cannot begin a reply.
        openers = tuple(opener for opener in openers if not opener.startswith(family.lead))
    opening = _any_of(openers)
    if family.calls.bare:
        opening += "?"
    block = rules.add(f"{opening} {calls.after_opener(several)}")
    if several and not family.lead:
        return rules.add(f"{block} ({rules.add(SPACE)} {block})*")
    return block


def _framed(family: Family, choices: str, space: str) -> str:
    """The choices, with the markers that may stand around an answer."""
    if family.lead:
        return f"{literal(family.lead)}? ({choices}) {space} "
    noise = ""
    if family.answer_open:
        noise = _any_of((*family.answer_open, *family.noise)) + "{0,3}"
    return f"{space} {noise} ({choices}) {space} {noise}"


def _any_of(texts: tuple[str, ...]) -> str:
    return f"({' | '.join(map(literal, texts))})"
