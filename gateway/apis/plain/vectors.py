"""Embeddings and reranking."""

import base64
import math
import struct
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from litestar import post
from litestar.di import NamedDependency
from msgspec import Meta, Struct

from gateway.apis.plain.decode import is_batch
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.turn.path import Turn
from gateway.turn.vectors import embed, embed_natively, rank
from gateway.web.fields import convert
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding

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


class InputUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Envelope(TypedDict):
    object: Literal["list"]
    model: str
    usage: InputUsage


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(Envelope):
    data: list[Embedding]


class RankedDocument(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[dict[str, str]]


class Ranking(Envelope):
    results: list[RankedDocument]


class RankedText(TypedDict):
    index: int
    score: float
    text: NotRequired[str]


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


@post(
    "/v1/embeddings",
    summary="Embed texts, as OpenAI does",
    opt=shape(EmbeddingBody, Embeddings, query=("model",)),
)
@responding
async def openai_embeddings(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    body = convert(await http.read_request(), EmbeddingBody)
    await http.relay()
    inputs = _inputs(body)
    vectors = await turn.ask(
        http.model,
        lambda worker, _: embed(worker, inputs, body.embd_normalize, http.trace),
        takes_slot=True,
    )
    data: list[Embedding] = []
    for index, whole in enumerate(vectors):
        vector: Any = shortened(whole, body.dimensions)
        if body.encoding_format == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    answer: Embeddings = {**_envelope(http), "data": data}
    await http.send_json(answer)


@post(
    ["/embedding", "/embeddings"],
    summary="Embed texts, as llama-server does",
    opt=shape(EmbeddingBody, list[Json], query=("model",)),
)
@responding
async def native_embeddings(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    body = convert(await http.read_request(), EmbeddingBody)
    await http.relay()
    inputs = _inputs(body)
    answer = await turn.ask(
        http.model,
        lambda worker, _: embed_natively(worker, inputs, body.embd_normalize, http.trace),
        takes_slot=True,
    )
    await http.send_json(answer)


@post(
    ["/v1/rerank", "/v1/reranking", "/rerank", "/reranking"],
    summary="Rank documents",
    opt=shape(RerankBody, Ranking, list[RankedText], query=("model",)),
)
@responding
async def rerank(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    body = convert(await http.read_request(), RerankBody)
    await http.relay()
    documents = body.documents or body.texts
    if not documents:
        raise bad_request("Put the texts to rank in `documents`.", "documents")
    question = {"query": body.query, "documents": documents, "top_n": body.top_n or len(documents)}
    ranked = await turn.ask(
        http.model, lambda worker, _: rank(worker, question, http.trace), takes_slot=True
    )
    results = []
    for result in ranked:
        text = {"text": documents[result["index"]]}
        if body.documents:
            results.append(result | ({"document": text} if body.return_documents else {}))
        else:
            score = {"index": result["index"], "score": result["relevance_score"]}
            results.append(score | (text if body.return_text else {}))
    # `texts` asks for the shape of Text Embeddings Inference.
    await http.send_json(_envelope(http) | {"results": results} if body.documents else results)


def _inputs(body: EmbeddingBody) -> list[Any]:
    sent = body.input or body.content
    inputs: list[Any] = list(sent or ()) if is_batch(sent) else [sent]
    are_valid = all(each and isinstance(each, str | list | dict) for each in inputs)
    if not are_valid or len(inputs) > MAX_INPUTS:
        raise bad_request(
            f"`input` must be 1 to {MAX_INPUTS} texts or lists of tokens, none empty.", "input"
        )
    return inputs


def _envelope(http: Responder) -> Envelope:
    tokens, model = http.trace.output.usage.prompt, http.trace.resolution.answering_as(http.model)
    usage = InputUsage(prompt_tokens=tokens, total_tokens=tokens)
    return {"object": "list", "model": model, "usage": usage}


ROUTES = [openai_embeddings, native_embeddings, rerank]
