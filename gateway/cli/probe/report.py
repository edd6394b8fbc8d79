"""The outcomes as plain data, fit for a bug report. The table is drawn from the same data."""

import platform
import re
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

from gateway.chat.request import Json
from gateway.cli.probe.results import Reply
from gateway.cli.probe.run import Outcome
from gateway.cli.probe.session import Session

MIN_TIMED_TOKENS = 8
# The gateway may run as another user, or on another machine.
HOME_FOLDER = re.compile(r"(?:/home|/Users|[A-Z]:\\Users)[/\\][^/\\\s]+|/root(?=/)")


def describe_model(session: Session) -> Json:
    path = session.props.get("model_path")
    described: Json = _without_homes(
        {
            "model": session.name,
            "file": PureWindowsPath(path).name if path else None,  # It splits at either slash.
            "dialect": session.listing["dialect"],
            "context": session.listing["context_length"],
            "build": session.props.get("build_info"),
            "versions": {
                "gateway": session.gateway_version,
                "probe": version("llama-gateway"),
                "python": platform.python_version(),
                "system": f"{platform.system()} {platform.machine()}",
            },
        }
    )
    return described


def describe_outcome(outcome: Outcome) -> Json:
    verdict, turns = outcome.verdict, outcome.turns
    row: Json = {
        "name": outcome.name,
        "status": verdict.status,
        "detail": verdict.detail,
        "seconds": round(sum(reply.seconds for reply in turns), 2),
        "output_tokens": sum(reply.usage.get("completion_tokens", 0) for reply in turns),
        "prompt_per_second": _prompt_speed(turns[0]) if turns else None,
        "output_per_second": _output_speed(turns[0]) if turns else None,
    }
    if verdict.advice:
        row |= verdict.advice._asdict() | {"fix": outcome.fix, "tried": outcome.tried}
        del row["lines"]
        row |= {"replies": [_describe_reply(reply) for reply in turns], "raw": outcome.raw.reply}
        row["prompt"] = outcome.raw.prompt
    described: Json = _without_homes(row)
    return described


def _describe_reply(reply: Reply) -> Json:
    return {
        "reasoning": reply.reasoning,
        "content": reply.text,
        "calls": [{"name": call.name, "arguments": call.arguments} for call in reply.calls],
        "finish": reply.finish,
        "error": reply.error,
    }


def _prompt_speed(reply: Reply) -> float | None:
    """The rate of a prompt that was nearly all cached says nothing."""
    if reply.timings.get("prompt_n", 0) < MIN_TIMED_TOKENS:
        return None
    return round(reply.timings.get("prompt_per_second") or 0, 1) or None


def _output_speed(reply: Reply) -> float | None:
    """Where the server gives no timings, the time is that of the whole request."""
    by_clock = reply.usage.get("completion_tokens", 0) / reply.seconds
    return round(reply.timings.get("predicted_per_second") or by_clock, 1) or None


def _without_homes(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_homes(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_homes(item) for item in value]
    if isinstance(value, str):
        return HOME_FOLDER.sub("~", value.replace(f"{Path.home()}/", "~/"))
    return value
