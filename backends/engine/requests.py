"""The request bodies, with llama-server's defaults.

A field that llama-server would obey and the engine cannot is refused. Others that are unknown are
ignored, as they are there.
"""

from typing import Annotated, Any, TypeVar

import msgspec

from backends.engine.errors import Refusal, lacking

Body = TypeVar("Body")
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Real = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
Bias = Real | bool


class Trigger(msgspec.Struct):
    type: int
    value: str
    token: int = -1


class Completion(msgspec.Struct):
    prompt: str | list[str | int] | dict[str, Any]
    stream: bool = False
    n_predict: int | None = None
    max_tokens: int = -1
    stop: str | list[str] = []
    ignore_eos: bool = False
    cache_prompt: bool = True
    n_probs: int = 0
    return_tokens: bool = False
    timings_per_token: bool = False
    preserved_tokens: list[str] = []
    grammar: str = ""
    grammar_lazy: bool = False
    grammar_triggers: list[Trigger] = []
    json_schema: Any = None
    logit_bias: list[tuple[int | str, Bias]] | dict[str, Bias] = []
    samplers: str | list[str] = "edskypmxt"
    seed: int = -1
    temperature: Real = 0.8
    dynatemp_range: Real = 0.0
    dynatemp_exponent: Real = 1.0
    top_k: Int32 = 40
    top_p: Real = 0.95
    min_p: Real = 0.05
    typical_p: Real = 1.0
    top_n_sigma: Real = -1.0
    min_keep: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    xtc_probability: Real = 0.0
    xtc_threshold: Real = 0.1
    repeat_last_n: Int32 = 64
    repeat_penalty: Annotated[float, msgspec.Meta(gt=0, le=1e30)] = 1.0
    frequency_penalty: Real = 0.0
    presence_penalty: Real = 0.0
    dry_multiplier: Real = 0.0
    dry_base: Real = 1.75
    dry_allowed_length: Int32 = 2
    dry_penalty_last_n: Int32 = -1
    dry_sequence_breakers: list[str] = msgspec.field(default_factory=lambda: ["\n", ":", '"', "*"])
    mirostat: Annotated[int, msgspec.Meta(ge=0, le=2)] = 0
    mirostat_tau: Real = 5.0
    mirostat_eta: Real = 0.1
    lora: Any = None
    n_indent: int = 0
    t_max_predict_ms: Real = -1.0
    adaptive_target: Real = -1.0
    post_sampling_probs: bool = False

    def __post_init__(self) -> None:
        asked = {
            "lora": bool(self.lora),
            "n_indent": self.n_indent > 0,
            "t_max_predict_ms": self.t_max_predict_ms > 0,
            "adaptive_target": self.adaptive_target >= 0,
            "post_sampling_probs": self.post_sampling_probs and self.n_probs > 0,
        }
        for name in filter(asked.get, asked):
            raise lacking(f"`{name}`")


class Tokenize(msgspec.Struct):
    content: str | list[str | int] = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class Detokenize(msgspec.Struct):
    tokens: list[int] = []


def decode(data: bytes, shape: type[Body]) -> Body:
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        return msgspec.convert(
            {name: value for name, value in fields.items() if value is not None},
            shape,
            strict=False,
        )
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise Refusal(400, f"Invalid request: {error}") from error
