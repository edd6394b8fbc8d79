"""The table of servers that are not llama.cpp, and of what each takes beyond OpenAI's format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from backends.workers.foreign_remedies import NEW_LIMIT_NAME, SHORT_CALL_IDS, SIGNATURES, Remedy


@dataclass(frozen=True)
class ServerProfile:
    """The defaults describe a server of which nothing is known."""

    may_charge: bool = True
    """A request to it may have a price, so none is sent to it twice."""
    renders_templates: bool = False
    """It takes `chat_template_kwargs`, and samplers such as `top_k`."""
    constraints: Mapping[str, str] = field(default_factory=dict)
    """Its field for each kind of constraint that it obeys, by the key in `structured_outputs`."""
    demands: tuple[Remedy, ...] = ()


VLLM_CONSTRAINTS = {kind: f"guided_{kind}" for kind in ("json", "choice", "regex", "grammar")}
_SELF_HOSTED = ServerProfile(may_charge=False, renders_templates=True)

BY_OWNER = {
    "vllm": ServerProfile(may_charge=False, renders_templates=True, constraints=VLLM_CONSTRAINTS),
    "sglang": ServerProfile(
        may_charge=False, renders_templates=True, constraints={"regex": "regex", "grammar": "ebnf"}
    ),
    "tabbyAPI": _SELF_HOSTED,
    "llama-swap": _SELF_HOSTED,
    "library": ServerProfile(may_charge=False),  # Ollama
}
"""By the `owned_by` of a model in the server's list."""
BY_HOST = {
    "api.openai.com": ServerProfile(demands=(NEW_LIMIT_NAME,)),
    "api.mistral.ai": ServerProfile(demands=(SHORT_CALL_IDS,)),
    "generativelanguage.googleapis.com": ServerProfile(demands=(SIGNATURES,)),
}


def profile_of(url: str, owner: object) -> ServerProfile:
    return BY_HOST.get(urlsplit(url).hostname or "") or BY_OWNER.get(str(owner), ServerProfile())
