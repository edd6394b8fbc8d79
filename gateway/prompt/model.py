"""What a prompt depends on besides the request: the model's template, tokens and abilities."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelText:
    template: str
    tool_template: str = ""
    bos: str = ""
    eos: str = ""
    add_bos: bool = False
    media_marker: str = "<__media__>"
    prefill: bool = True
    """Whether a last assistant message is continued, instead of being answered."""
    markers: str = ""
    """The texts that a client must not be able to write as tokens, with NUL between them."""
    chat_route: bool = True
    """Whether the worker can render and parse by itself."""
    modalities: frozenset[str] = frozenset({"vision", "audio"})
    context_size: int = 0
    """In tokens, or 0 if it is not known."""
    foreign: bool = False
    """The server is not llama.cpp, so it takes no grammar and no prefill."""
