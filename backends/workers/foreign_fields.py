"""Which of a request's fields a server that is not llama.cpp gets."""

import re

from backends.errors import WorkerRefused
from backends.workers.connection import Json
from backends.workers.foreign_servers import VLLM_CONSTRAINTS, ServerProfile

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


def foreign_fields(body: Json, server: ServerProfile) -> tuple[Json, set[str]]:
    """The body to send, and the names that were left out of it."""
    if body.get("lora"):
        raise _refusal("Only llama-server takes `lora`, and this model's server is another.")
    body, has_extras = _with_constraint_spelled(body, server), server.renders_templates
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


def _with_constraint_spelled(body: Json, server: ServerProfile) -> Json:
    """It arrives as a `grammar`, or as the one entry of `structured_outputs`."""
    rest = {name: body[name] for name in body if name not in ("grammar", "structured_outputs")}
    wanted = {"grammar": body["grammar"]} if body.get("grammar") else body.get("structured_outputs")
    if not wanted:
        return rest
    ((kind, value),) = wanted.items()
    if kind == "choice" and kind not in server.constraints and "regex" in server.constraints:
        kind, value = "regex", "|".join(map(re.escape, value))
    if kind not in server.constraints:
        # A chat's model is told what to write, and its answer is validated. The others are not.
        if kind == "grammar" or "messages" not in body:
            what = "a `grammar`" if kind == "grammar" else "a constraint on a plain prompt"
            raise _refusal(f"This model's server is not known to take {what}.")
    elif server.constraints != VLLM_CONSTRAINTS:
        return rest | {server.constraints[kind]: value}
    # Newer versions of vLLM read only the first, and older ones only the second.
    # A server that we do not know may be a proxy in front of either.
    return rest | {"structured_outputs": {kind: value}, VLLM_CONSTRAINTS[kind]: value}


def _refusal(message: str) -> WorkerRefused:
    error: Json = {"message": f"{message} Send the request without it.", "code": "unsupported"}
    return WorkerRefused(400, error)


def _switch_by_effort(body: Json) -> None:
    """Kwargs that the user wrote are still sent."""
    kwargs = body.get("chat_template_kwargs", {})
    if isinstance(thinks := kwargs.get("enable_thinking"), bool):
        body.setdefault("reasoning_effort", "medium" if thinks else "none")
    if kwargs.keys() == {"enable_thinking"}:
        del body["chat_template_kwargs"]
