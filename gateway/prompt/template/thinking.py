"""One intent about thinking, and the kwargs that say it to one template."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gateway.chat.request import EFFORTS, NO_EFFORT, Thinking
from gateway.families.syntax import Efforts
from gateway.prompt.template.traits import Traits

# The values of each kwarg for on and off.
SWITCHES: dict[str, tuple[Any, Any]] = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning": (True, False),
    "skip_thinking": (False, True),
    "disable_reasoning": (False, True),
    "thinking_mode": ("enabled", "disabled"),
}
BUDGET_KWARG = "thinking_budget"

PRESERVE_KWARG = "preserve_reasoning"
"""llama.cpp's name for keeping earlier turns' thoughts. The preset key sets it."""
# The values of each kwarg for keeping those thoughts and for dropping them.
PRESERVERS: dict[str, tuple[bool, bool]] = {
    "preserve_thinking": (True, False),
    "preserved_thinking": (True, False),
    "keep_past_thinking": (True, False),
    "clear_thinking": (False, True),
    "drop_thinking": (False, True),
    "truncate_history_thinking": (False, True),
}


class ThinkingSource(NamedTuple):
    """What the preset, or the request, says."""

    name: str
    thinking: Thinking
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class ThinkingKwargs:
    thinking: Thinking
    kwargs: dict[str, Any]
    sources: dict[str, str]


def settle(sources: list[ThinkingSource], traits: Traits, efforts: Efforts) -> ThinkingKwargs:
    """Later sources beat earlier ones, and within one an explicit kwarg beats a translated one."""
    kwargs: dict[str, Any] = {}
    origins: dict[str, str] = {}
    settled = Thinking()
    for source in map(_with_booleans, sources):
        stated = _stated(source, efforts, settled)
        settled = _over(settled, stated)
        translated = {} if stated == Thinking() else _translate(settled, traits, efforts)
        if stated.enabled is not None and efforts.kwarg not in translated:
            kwargs.pop(efforts.kwarg, None)
        explicit = {
            name: _accepted(name, value, traits, efforts) for name, value in source.kwargs.items()
        }
        layers = {
            "thinking": translated,
            "reasoning-preserve": _preserving(source.kwargs.get(PRESERVE_KWARG), traits),
            "kwargs": explicit,
        }
        for origin, layer in layers.items():
            kwargs |= layer
            origins |= dict.fromkeys(layer, f"{source.name} {origin}")
    return ThinkingKwargs(settled, kwargs, {name: origins[name] for name in kwargs})


def _with_booleans(source: ThinkingSource) -> ThinkingSource:
    """A template would take the text "false" for true."""
    spelled = {
        name: value == "true"
        for name in (*SWITCHES, PRESERVE_KWARG)
        if (value := source.kwargs.get(name)) in ("true", "false")
    }
    return source._replace(kwargs={**source.kwargs, **spelled})


def _stated(source: ThinkingSource, efforts: Efforts, below: Thinking) -> Thinking:
    """A kwarg in any family's spelling states the intent too."""
    asked, kwargs = source.thinking, source.kwargs
    effort, enabled = asked.effort, asked.enabled
    kwarg_effort = kwargs.get(efforts.kwarg, kwargs.get("reasoning_effort"))
    switched = _switched(kwargs)
    stays_off = asked.effort_yields and below.enabled is False and not switched
    if isinstance(kwarg_effort, str):
        effort = kwarg_effort
        if effort:
            enabled = effort not in NO_EFFORT
    elif effort and enabled is None:
        if stays_off:
            effort = None
        else:
            enabled = effort not in NO_EFFORT
    if asked.budget == 0:
        enabled = False
    if switched is not None:
        enabled = switched
    return Thinking(enabled, None if effort in NO_EFFORT else effort, asked.budget)


def _switched(kwargs: Mapping[str, Any]) -> bool | None:
    for name, (on, off) in SWITCHES.items():
        # `skip_thinking` alone only hides earlier thoughts.
        if name != "skip_thinking" and kwargs.get(name) in (on, off):
            return bool(kwargs[name] == on)
    return None


def _over(below: Thinking, above: Thinking) -> Thinking:
    enabled = below.enabled if above.enabled is None else above.enabled
    budget = below.budget if above.budget is None else above.budget
    return Thinking(
        enabled, above.effort or below.effort, budget if budget and budget > 0 else None
    )


def _translate(thinking: Thinking, traits: Traits, efforts: Efforts) -> dict[str, Any]:
    kwargs: dict[str, Any] = {}
    if thinking.enabled is not None:
        kwargs = {name: on if thinking.enabled else off for name, (on, off) in SWITCHES.items()}
    if thinking.enabled is False:
        off = efforts.off or (
            "none" if "none" in traits.efforts else _nearest("minimal", traits.efforts)
        )
        kwargs |= {BUDGET_KWARG: 0, efforts.kwarg: off}
    else:
        kwargs[BUDGET_KWARG] = thinking.budget or (-1 if thinking.enabled else None)
        on = efforts.on or ("high" if traits.effort_is_the_switch else None)
        effort = thinking.effort or (on if thinking.enabled else None)
        kwargs[efforts.kwarg] = effort and _nearest(effort, efforts.levels or traits.efforts)
    return {
        name: value for name, value in kwargs.items() if name in traits.inputs and value is not None
    }


def _preserving(preserve: object, traits: Traits) -> dict[str, Any]:
    if not isinstance(preserve, bool):
        return {}
    return {
        name: keep if preserve else drop
        for name, (keep, drop) in PRESERVERS.items()
        if name in traits.inputs
    }


def _accepted(name: str, value: Any, traits: Traits, efforts: Efforts) -> Any:
    """An explicit effort stands, unless the template would raise on it."""
    if name != efforts.kwarg or value not in EFFORTS or value in traits.efforts:
        return value
    return efforts.off if value == "none" and efforts.off else _nearest(value, traits.efforts)


def _nearest(effort: str, accepted: tuple[str, ...]) -> str:
    levels = [level for level in reversed(accepted) if level != "none"]
    if effort not in EFFORTS or not levels:
        return effort
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))
