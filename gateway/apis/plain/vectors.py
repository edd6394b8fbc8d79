"""Embeddings and reranking."""

import base64
import math
import struct
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from backends.errors import WorkerRefused
from backends.workers.worker import Worker
from gateway.apis.fields import convert
from gateway.apis.plain.lease import answer_from_worker
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.events import Finish, Usage
from gateway.chat.request import Json
from gateway.chat.trace import Trace
from gateway.web.responder import Responder

MAX_INPUTS = 2048
Dimensions = Annotated[int, Meta(ge=1)] | None
Documents = Annotated[list[str], Meta(min_length=1, max_length=MAX_INPUTS)] | None


class EmbeddingBody(Struct):
    model: str | None = None
    input: str | list[Any] | Json | None = None
    content: str | list[Any] | Json | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Dimensions = None
    embd_normalize: int = 2


class RerankBody(Struct):
    query: str
    model: str | None = None
    documents: Documents = None
    texts: Documents = None
    top_n: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    return_documents: bool | None = None
    return_text: bool | None = None


async def embed(
    worker: Worker, inputs: list[Any], trace: Trace, norm: int = 2
) -> list[list[float]]:
    answer = await _call(
        worker, "/v1/embeddings", {"input": inputs, "embd_normalize": norm}, "input"
    )
    _count(trace, answer["usage"]["prompt_tokens"])
    return [item["embedding"] for item in answer["data"]]


def shortened(vector: list[float], dimensions: int | None) -> list[float]:
    """The first dimensions, at unit length again."""
    if dimensions is None:
        return vector
    if dimensions > len(vector):
        raise bad_request(
            f"`dimensions` is above the {len(vector)} that this model gives.", "dimensions"
        )
    length = math.hypot(*vector[:dimensions]) or 1
    return [value / length for value in vector[:dimensions]]


async def openai_embeddings(http: Responder) -> None:
    body = convert(await http.read_request(), EmbeddingBody)
    model, inputs = body.model or http.query("model"), _inputs(body)
    vectors = await answer_from_worker(
        http, model, lambda w: embed(w, inputs, http.trace, body.embd_normalize)
    )
    data = []
    for index, whole in enumerate(vectors):
        vector: Any = shortened(whole, body.dimensions)
        if body.encoding_format == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    await http.send_json(_envelope(http.trace, model) | {"data": data})


async def native_embeddings(http: Responder) -> None:
    """Only this route gives a vector for each token, under `pooling = none`."""
    body = convert(await http.read_request(), EmbeddingBody)
    inputs = _inputs(body)

    async def ask(worker: Worker) -> Any:
        answer = await _call(
            worker, "/embeddings", {"input": inputs, "embd_normalize": body.embd_normalize}, "input"
        )
        # Its answer has no usage.
        texts = [one.get("prompt_string", "") if isinstance(one, dict) else one for one in inputs]
        _count(http.trace, sum([len(await tokenize(worker, text)) for text in texts]))
        return answer

    await http.send_json(await answer_from_worker(http, body.model or http.query("model"), ask))


async def rerank(http: Responder) -> None:
    body = convert(await http.read_request(), RerankBody)
    model, documents = body.model or http.query("model"), body.documents or body.texts
    if not documents:
        raise bad_request("Put the texts to rank in `documents`.", "documents")
    question = {"query": body.query, "documents": documents, "top_n": body.top_n or len(documents)}
    answer = await answer_from_worker(
        http, model, lambda worker: _call(worker, "/v1/rerank", question, "documents")
    )
    _count(http.trace, answer["usage"]["prompt_tokens"])
    results = []
    for result in answer["results"]:
        text = {"text": documents[result["index"]]}
        if body.documents:
            results.append(result | ({"document": text} if body.return_documents else {}))
        else:
            score = {"index": result["index"], "score": result["relevance_score"]}
            results.append(score | (text if body.return_text else {}))
    # `texts` asks for the shape of Text Embeddings Inference.
    await http.send_json(
        _envelope(http.trace, model) | {"results": results} if body.documents else results
    )


async def tokenize(worker: Worker, text: Any, add_special: bool = True) -> list[int]:
    return list(
        (await worker.connection.call("/tokenize", {"content": text, "add_special": add_special}))[
            "tokens"
        ]
    )


def _inputs(body: EmbeddingBody) -> list[Any]:
    sent = body.input or body.content
    several = isinstance(sent, list) and not any(isinstance(part, int) for part in sent)
    inputs: list[Any] = list(sent or ()) if several else [sent]
    if (
        not all(one and isinstance(one, str | list | dict) for one in inputs)
        or len(inputs) > MAX_INPUTS
    ):
        raise bad_request(
            f"`input` must be 1 to {MAX_INPUTS} texts or lists of tokens, none empty.", "input"
        )
    return inputs


async def _call(worker: Worker, path: str, body: Json, param: str) -> Any:
    """llama-server calls some of the client's faults its own, which SDKs would try again."""
    try:
        return await worker.connection.call(path, body)
    except WorkerRefused as refusal:
        message = str(refusal.error.get("message"))
        if refusal.status in (404, 501):
            key = "reranking" if "rerank" in path else "embeddings"
            raise bad_request(
                f"This model needs `{key} = true` in its preset, on llama-server.", "model"
            ) from None
        if "too large to process" in message:
            message = f"`{param}` is too long. Shorten it, or raise `ubatch-size` in the preset: {message}"
            raise GatewayError(400, message, code="input_too_long", param=param) from None
        if '"prompt"' in message or "invalid token" in message.lower():
            raise bad_request(f"`{param}` cannot be used: {message}", param) from None
        raise


def _count(trace: Trace, tokens: int) -> None:
    trace.finishes.append(Finish("stop", Usage(prompt=tokens)))


def _envelope(trace: Trace, model: str) -> Json:
    usage = {"prompt_tokens": trace.usage.prompt, "total_tokens": trace.usage.prompt}
    return {"object": "list", "model": trace.answering_as(model), "usage": usage}
