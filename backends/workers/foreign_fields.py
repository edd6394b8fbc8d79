"""Which of a request's fields a server that is not llama.cpp gets."""

import re

from backends.workers.connection import Json

_OF_LLAMA_CPP = re.compile(
    r"(dry|xtc|dynatemp|adaptive|grammar|n|t_max|speculative)[_.].+|mirostat.*|grammar"
    r"|typical_p|top_n_sigma|min_keep|repeat_last_n|repeat_penalty|samplers|backend_sampling"
    r"|cache_prompt|id_slot|lora|json_schema|preserved_tokens|embd_normalize|response_fields"
    r"|reasoning_(format|budget.*|control)|thinking_budget_tokens|timings_per_token"
    r"|return_(tokens|progress)|post_sampling_probs|sse_ping_interval"
)
_EXTRAS = {
    "top_k": "top_k",
    "min_p": "min_p",
    "ignore_eos": "ignore_eos",
    "repeat_penalty": "repetition_penalty",
}
RENDERS_TEMPLATES = ("vllm", "sglang", "tabbyAPI", "llama-swap")
"""By a model's `owned_by`: the servers that take template kwargs, and the extras above."""


def foreign_fields(body: Json, owner: object) -> tuple[Json, set[str]]:
    """The body to send, and the names that were left out of it."""
    has_extras = owner in RENDERS_TEMPLATES
    left_out = {name for name in body if name in _EXTRAS or _OF_LLAMA_CPP.fullmatch(name)}
    sent = {name: value for name, value in body.items() if name not in left_out}
    if has_extras:
        sent |= {theirs: body[ours] for ours, theirs in _EXTRAS.items() if ours in body}
        left_out -= _EXTRAS.keys()
    if sent.get("seed") == -1:  # llama.cpp's word for none.
        del sent["seed"]
    if isinstance(biases := sent.get("logit_bias"), list):
        pairs = (pair for pair in biases if isinstance(pair, list) and len(pair) == 2)
        sent["logit_bias"] = {str(token): -100 if bias is False else bias for token, bias in pairs}
    if not has_extras:
        _switch_by_effort(sent)
    return sent, left_out - {"reasoning_format", "embd_normalize"}


def _switch_by_effort(body: Json) -> None:
    """Kwargs that the user wrote are still sent."""
    kwargs = body.get("chat_template_kwargs", {})
    if isinstance(thinks := kwargs.get("enable_thinking"), bool):
        body.setdefault("reasoning_effort", "medium" if thinks else "none")
    if kwargs.keys() == {"enable_thinking"}:
        del body["chat_template_kwargs"]
