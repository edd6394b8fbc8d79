"""Whether a turn that ended here would have ended too early."""

from gateway.chat.request import ChatRequest
from gateway.dialects.parse.parser import Parser


def unfinished(parser: Parser, request: ChatRequest, recover: str, forced: bool) -> str | None:
    """What is left open, under the name by which its recovery is counted."""
    if parser.in_call:
        return "call"
    if parser.has_calls:
        return None
    if parser.in_thought:
        return "thought"
    if not parser.has_answer:
        return "empty"
    if forced or request.fields.get("grammar"):
        return None
    if parser.after_backtick:
        return "backtick"
    if parser.after_colon and request.callable_tools:
        return "colon"
    return "sentence" if recover == "sentences" and parser.mid_sentence else None
