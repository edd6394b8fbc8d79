"""How much one chat request may hold."""

from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest

MAX_MESSAGES = 20_000
MAX_TOOLS = 2048
MAX_STOP_STRINGS = 256


def check_size(request: ChatRequest) -> None:
    sizes = {
        "messages": (len(request.messages), MAX_MESSAGES),
        "tools": (len(request.tools), MAX_TOOLS),
        "stop": (len(request.stop or ()), MAX_STOP_STRINGS),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise bad_request(f"`{name}` has {size:,} entries, and the limit is {limit:,}.", name)
