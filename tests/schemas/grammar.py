"""A small GBNF matcher and sampler. Like llama.cpp, it keeps one stack for each way to go on."""

import re

from gateway.schemas.compile import JSON, Compiler
from gateway.schemas.gbnf import Rules

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|[a-zA-Z0-9-]+|\{[\d,]+\}|\S')
CHAR = re.compile(r"\\x..|\\u.{4}|\\U.{8}|\\.|.", re.DOTALL)
COUNTS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}


def point(spelling):
    if len(spelling) > 2:
        return int(spelling[2:], 16)
    return ord({"\\n": "\n", "\\r": "\r", "\\t": "\t"}.get(spelling, spelling[-1]))


def char_class(token):
    negated = token[1] == "^"
    pieces, ranges = CHAR.findall(token[1 + negated : -1]), []
    while pieces:
        size = 3 if pieces[1:2] == ["-"] and pieces[2:] else 1
        ranges.append((point(pieces[0]), point(pieces[size - 1])))
        del pieces[:size]
    return negated, tuple(ranges)


def fits(terminal, code):
    return any(low <= code <= high for low, high in terminal[1]) != terminal[0]


class Grammar:
    def __init__(self, rules, root):
        self.text = f"{rules if isinstance(rules, str) else rules.text()}root ::= {root}\n"
        self.rules = {}
        self.most_stacks = 0
        for line in self.text.rstrip("\n").split("\n"):
            name, body = line.split(" ::= ", 1)
            self.rules[name] = self._choices(iter(TOKEN.findall(body)))

    def _new(self, choices):
        name = f"_{len(self.rules)}"
        self.rules[name] = choices
        return name

    def _choices(self, tokens):
        choices = [[]]
        for token in tokens:
            if token == ")":
                break
            if token == "|":
                choices.append([])
            elif token == "(":
                choices[-1].append([self._new(self._choices(tokens))])
            elif token[0] == '"':
                choices[-1].append(
                    [(False, ((point(c), point(c)),)) for c in CHAR.findall(token[1:-1])]
                )
            elif token[0] in "{*+?":
                choices[-1].append(
                    self._repeated(choices[-1].pop(), COUNTS.get(token, token)[1:-1].split(","))
                )
            else:
                choices[-1].append([char_class(token) if token[0] == "[" else token])
        return [[symbol for item in choice for symbol in item] for choice in choices]

    def _repeated(self, item, counts):
        low, rest = int(counts[0]), []
        if not counts[-1]:
            rest = [self._new([[]])]
            self.rules[rest[0]].append(item + rest)
        for _ in range(int(counts[-1] or 0) - low):
            rest = [self._new([item + rest, []])]
        return item * low + rest

    def _settled(self, stacks):
        """Expands rules until each stack is empty or has characters on top."""
        seen, pending = set(stacks), list(stacks)
        settled = []
        while pending:
            stack = pending.pop()
            if not stack or not isinstance(stack[0], str):
                settled.append(stack)
                continue
            for choice in self.rules[stack[0]]:
                if (longer := (*choice, *stack[1:])) not in seen:
                    seen.add(longer)
                    pending.append(longer)
            assert len(seen) < 20_000, "left recursion, or too much ambiguity"
        self.most_stacks = max(self.most_stacks, len(settled))
        return settled

    def accepts(self, text):
        stacks = self._settled([("root",)])
        for char in text:
            stacks = self._settled(
                {stack[1:] for stack in stacks if stack and fits(stack[0], ord(char))}
            )
        return () in stacks

    def sample(self, random, limit=2000):
        """A random text of the grammar, or None if it grew too long."""
        text, pending = [], ["root"]
        while pending and len(text) < limit:
            symbol = pending.pop()
            if isinstance(symbol, str):
                pending += reversed(random.choice(self.rules[symbol]))
                continue
            low, high = (32, 300) if symbol[0] else random.choice(symbol[1])
            while not fits(symbol, code := random.randint(low, high)):
                pass
            text.append(chr(code))
        return None if pending else "".join(text)


def compiled(schema, notation=JSON, ordered=True):
    rules = Rules()
    return Grammar(rules, Compiler(rules, schema, notation, ordered=ordered).value(schema))
