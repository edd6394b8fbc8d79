"""What one chat template accepts. The defaults describe a template that takes any history."""

from dataclasses import dataclass

from gateway.chat.request import EFFORTS


@dataclass(frozen=True)
class Traits:
    inputs: frozenset[str] = frozenset({"enable_thinking"})
    """The variables that it reads."""
    efforts: tuple[str, ...] = EFFORTS
    """The effort levels that the template does not raise an error on."""
    effort_is_the_switch: bool = False
    """It thinks only when it is given an effort."""
    system: bool = True
    system_after_result: bool = True
    """It keeps the system prompt when the last message is not the user's."""
    repeated_system: bool = True
    late_system: bool = True
    repeated_roles: bool = True
    assistant_first: bool = True
    without_user: bool = True
    empty_assistant: bool = True
    other_roles: bool = True
    tools: bool = True
    """It tells the model which tools there are."""
    calls: bool = True
    results: bool = True
    arguments_as_text: bool = False
    null_beside_calls: bool = False
    """It writes a message's calls only if its content is null."""
    text_beside_calls: bool = True
    parallel_calls: bool = True
    any_call_id: bool = True
    user_after_result: bool = True
    orphan_results: bool = True
    reasoning_field: str | None = "reasoning_content"
    """Where it reads an earlier turn's reasoning: a message's key, or `block` for a part."""
    text_beside_reasoning: bool = True
