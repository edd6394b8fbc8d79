"""The template that a request is rendered with, and all that is known about that template."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest
from gateway.families.syntax import Efforts, Family
from gateway.families.table import FORWARD, PLAIN, family_of
from gateway.presets.model import Profile
from gateway.prompt.model import ModelText
from gateway.prompt.template.probe import learn_traits
from gateway.prompt.template.traits import Traits

THOUGHT_WORDS = re.compile("think|reason|channel", re.IGNORECASE)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n\n"
)
_family_of = lru_cache(maxsize=64)(family_of)


@dataclass(frozen=True)
class Template:
    model: ModelText
    source: str
    family: Family | None
    """Known even for some forwarded models, where it says how thinking is switched and marked."""
    is_forwarded: bool
    traits: Traits

    @property
    def speaks_of_thoughts(self) -> bool:
        return _speaks_of_thoughts(self.source)


def choose_template(model: ModelText, request: ChatRequest, profile: Profile) -> Template:
    source = (request.tools and model.tool_template) or model.template
    family = _family_of(model.tool_template or model.template, profile.dialect) if source else None
    may_render = profile.dialect != FORWARD and not model.foreign
    if family is None and (not model.chat_route or (may_render and _drops_tools(source, request))):
        family, source = PLAIN, source or CHATML
    is_forwarded = family is None
    family = family or _family_of(source, "auto")
    traits = learn_traits(source, efforts_of(family), is_forwarded)
    if family is PLAIN and request.tools and not traits.tools:
        # Such a template may print a tool's role like any other, but the model has never seen it.
        traits = replace(traits, calls=False, results=False)
    elif family is PLAIN and request.callable_tools:
        raise bad_request(
            "This model's template is of no known family, and its worker cannot parse calls. "
            "Leave out `tools`, or set the preset's `dialect` or `engine`.",
            "tools",
        )
    if not profile.repair_history:
        traits = replace(traits, text_beside_calls=True)
    return Template(model, source, family, is_forwarded, traits)


def _drops_tools(source: str, request: ChatRequest) -> bool:
    """Whether the worker would answer this request as if it had no tools."""
    return bool(request.tools) and not learn_traits(source or CHATML, Efforts(), True).tools


def efforts_of(family: Family | None) -> Efforts:
    return family.efforts if family else Efforts()


@lru_cache(maxsize=64)
def _speaks_of_thoughts(source: str) -> bool:
    return THOUGHT_WORDS.search(source) is not None
