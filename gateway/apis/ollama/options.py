"""Ollama's `options`, under llama-server's names."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from gateway.apis.unsupported import left_out
from gateway.chat.request import Json
from gateway.chat.trace import Trace


class Options(Struct):
    """Those for one request. The others, such as `num_ctx`, need a load and are the preset's."""

    num_predict: Annotated[int, Meta(ge=-2, lt=2**31)] | None = None
    stop: str | list[str] | None = None
    num_keep: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_last_n: int | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None


def sampling_fields(options: Options, sent: Json, trace: Trace) -> Json:
    known = structs.asdict(options)
    if others := [name for name, value in sent.items() if name not in known and value is not None]:
        left_out(trace, "options", ", ".join(others))
    del known["num_predict"], known["stop"]
    known["n_keep"] = known.pop("num_keep")
    return {name: value for name, value in known.items() if value is not None}
