"""Embeddings and reranking: what is asked of a worker, and how its refusals are read."""

from typing import Any

from backends.errors import WorkerRefused
from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.events import Finish, Usage
from gateway.chat.request import Json
from gateway.observe.trace import Trace

DEFAULT_UBATCH = 512
SPECIAL_TOKENS = 4


async def embed(worker: Worker, inputs: list[Any], norm: int, trace: Trace) -> list[list[float]]:
    body = {"input": inputs, "embd_normalize": norm}
    answer = await _call(worker, "/v1/embeddings", body, "input")
    _count(trace, _tokens_of(answer))
    return [item["embedding"] for item in answer["data"]]


async def embed_natively(worker: Worker, inputs: list[Any], norm: int, trace: Trace) -> Any:
    """Only this route of the worker gives a vector for each token, under `pooling = none`."""
    answer = await _call(worker, "/embeddings", {"input": inputs, "embd_normalize": norm}, "input")
    # Its answer has no usage.
    texts = [one.get("prompt_string", "") if isinstance(one, dict) else one for one in inputs]
    _count(trace, sum([len(await tokenize(worker, text)) for text in texts]))
    return answer


async def rank(worker: Worker, question: Json, trace: Trace) -> list[Json]:
    answer = await _call(worker, "/v1/rerank", question, "documents")
    _count(trace, _tokens_of(answer))
    return list(answer["results"])


async def tokenize(worker: Worker, text: Any, add_special: bool = True) -> list[int]:
    body = {"content": text, "add_special": add_special}
    return list((await worker.connection.call("/tokenize", body))["tokens"])


async def truncated(worker: Worker, text: str) -> str | list[int]:
    """As much of a text as the worker can embed."""
    limit = _longest_input(worker)
    if worker.is_foreign or len(text.encode()) + SPECIAL_TOKENS <= limit:
        return text
    tokens = await tokenize(worker, text)
    if len(tokens) <= limit:
        return text
    # A closing token that the tokenizer adds must stay: some models pool on it.
    bare = await tokenize(worker, text, add_special=False)
    closing = tokens[-1:] if tokens[-1:] != bare[-1:] else []
    return tokens[: limit - len(closing)] + closing


def _longest_input(worker: Worker) -> int:
    metadata, limit = worker.info.metadata, worker.props.context_size - 1
    if metadata.get(f"{metadata.get('general.architecture')}.attention.causal", True):
        return limit
    # An encoder sees its whole input at once, in one batch.
    batch = worker.options.get("ubatch-size", "")
    return min(limit, int(batch) if batch.isdecimal() else DEFAULT_UBATCH)


async def _call(worker: Worker, path: str, body: Json, param: str) -> Any:
    """llama-server calls some of the client's faults its own, which SDKs would try again."""
    try:
        return await worker.connection.call(path, body)
    except WorkerRefused as refusal:
        cause = str(refusal.error.get("message"))
        if refusal.status in (404, 501) and not worker.is_foreign:
            key = "reranking" if "rerank" in path else "embeddings"
            message = f"This model needs `{key} = true` in its preset, on llama-server."
            raise bad_request(message, "model") from None
        if "too large to process" in cause:
            fix = "Shorten it, or raise `ubatch-size` in the preset"
            message = f"`{param}` is too long. {fix}: {cause}"
            raise GatewayError(400, message, code="input_too_long", param=param) from None
        if '"prompt"' in cause or "invalid token" in cause.lower():
            raise bad_request(f"`{param}` cannot be used: {cause}", param) from None
        raise


def _tokens_of(answer: Json) -> int:
    usage = answer.get("usage") or {}
    return int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)


def _count(trace: Trace, tokens: int) -> None:
    trace.output.finishes.append(Finish("stop", Usage(prompt=tokens)))
