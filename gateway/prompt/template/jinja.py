"""Chat templates, in a sandbox that is set up as Hugging Face's is."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from gateway.prompt.template.early_exits import with_early_exits

DICT_ATTRIBUTES = frozenset(dir(dict))


class GenerationTag(Extension):
    """`{% generation %}` marks the model's own text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Lenient(jinja2.Undefined):
    """As in llama.cpp, a missing description or type adds nothing to a text, and is no error."""

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=list,
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class Environment(SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what a template does, and the general path raises for each.
        if type(obj) is dict and attribute not in DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


# Not the immutable sandbox: some templates append to lists, and a render has its own request.
ENVIRONMENT = Environment(
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=[loopcontrols, GenerationTag],
    undefined=Lenient,
)
ENVIRONMENT.filters["tojson"] = _tojson
ENVIRONMENT.globals |= {
    "raise_exception": _raise_exception,
    "strftime_now": lambda form: datetime.now().strftime(form),
}


@lru_cache(maxsize=64)
def _compiled(source: str) -> jinja2.Template:
    return ENVIRONMENT.from_string(with_early_exits(ENVIRONMENT.parse(source)))


def render(source: str, variables: dict[str, Any]) -> str:
    defaults = {"add_generation_prompt": True, "date_string": datetime.now().strftime("%d %b %Y")}
    return _compiled(source).render(defaults | variables)


@lru_cache(maxsize=64)
def texts_in(source: str) -> tuple[str, ...]:
    """The strings with which a template may compare the ends of a message."""
    tree = ENVIRONMENT.parse(source)
    tests = (*tree.find_all(nodes.Call), *tree.find_all(nodes.Compare))
    values = {constant.value for test in tests for constant in test.find_all(nodes.Const)}
    return tuple(value for value in values if isinstance(value, str) and value.strip())


def inputs_of(source: str) -> frozenset[str]:
    """The variables that a template expects. One that it sets counts only if it looks for it."""
    tree = ENVIRONMENT.parse(source)
    names = list(tree.find_all(nodes.Name))
    checks = [
        n
        for n in tree.find_all((nodes.Test, nodes.Filter))
        if isinstance(n, nodes.Test | nodes.Filter)
    ]
    looked_for = {
        n.node.name
        for n in checks
        if n.name in ("defined", "undefined", "default") and isinstance(n.node, nodes.Name)
    }
    return frozenset(
        {n.name for n in names} - {n.name for n in names if n.ctx != "load"} | looked_for
    )
