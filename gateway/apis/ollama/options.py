"""Ollama's `options`, under llama-server's names."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from gateway.chat.request import Json
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace

# Some clients write every number as a float, such as `top_k: 40.0`.
Whole = int | Annotated[float, Meta(multiple_of=1)]
TokenLimit = (
    Annotated[int, Meta(ge=-2, lt=2**31)] | Annotated[float, Meta(ge=-2, lt=2**31, multiple_of=1)]
)
WHOLE_OPTIONS = ("num_keep", "seed", "top_k", "repeat_last_n", "mirostat")


class Options(Struct):
    """The options that a request can set. Others, such as `num_ctx`, would need a new load."""

    num_predict: TokenLimit | None = None
    stop: str | list[str] | None = None
    num_keep: Whole | None = None
    seed: Whole | None = None
    temperature: float | None = None
    top_k: Whole | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_last_n: Whole | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: Whole | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None


def sampling_fields(options: Options, sent: Json, trace: Trace) -> Json:
    known = structs.asdict(options)
    if others := [name for name, value in sent.items() if name not in known and value is not None]:
        left_out(trace, "options", ", ".join(others))
    del known["num_predict"], known["stop"]
    known |= {name: int(known[name]) for name in WHOLE_OPTIONS if known[name] is not None}
    known["n_keep"] = known.pop("num_keep")
    return {name: value for name, value in known.items() if value is not None}
