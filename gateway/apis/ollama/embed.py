"""/api/embed, and the older /api/embeddings."""

from typing import Annotated

from msgspec import Meta

from backends.workers.worker import Worker
from gateway.apis.fields import convert
from gateway.apis.ollama.decode import ModelBody
from gateway.apis.ollama.encode import durations
from gateway.apis.ollama.keep_alive import kept_alive
from gateway.apis.ollama.options import Options, sampling_fields
from gateway.apis.plain.lease import answer_from_worker
from gateway.apis.plain.vectors import MAX_INPUTS, Dimensions, embed, shortened, tokenize
from gateway.web.responder import Responder

DEFAULT_UBATCH = 512
SPECIAL_TOKENS = 4
UNNORMALISED, EUCLIDEAN = -1, 2


class EmbedBody(ModelBody):
    input: str | Annotated[list[str], Meta(max_length=MAX_INPUTS)] | None = None
    prompt: str | None = None
    truncate: bool | None = None
    dimensions: Dimensions = None


async def embed_texts(http: Responder) -> None:
    raw, trace = await http.read_request(), http.trace
    body, older = convert(raw, EmbedBody), trace.route == "/api/embeddings"
    sampling_fields(body.options or Options(), raw.get("options") or {}, trace)  # for its warning
    sent = (body.prompt if older else body.input) or []
    texts = [sent] if isinstance(sent, str) else sent

    async def ask(worker: Worker) -> list[list[float]]:
        inputs = [
            text if body.truncate is False else await _truncated(worker, text) for text in texts
        ]
        return (
            await embed(worker, inputs, trace, UNNORMALISED if older else EUCLIDEAN)
            if inputs
            else []
        )

    with kept_alive(http, body.keep_alive):
        vectors = await answer_from_worker(
            http, body.model_in(http.gateway.catalog), ask, slot=bool(texts)
        )
    if older:
        await http.send_json({"embedding": vectors[0] if vectors else []})
        return
    answer = {
        "model": trace.answering_as(body.asked),
        "embeddings": [shortened(v, body.dimensions) for v in vectors],
    }
    await http.send_json(answer | durations(trace) | {"prompt_eval_count": trace.usage.prompt})


def _longest_input(worker: Worker) -> int:
    metadata, limit = worker.info.metadata, worker.props.context_size - 1
    if metadata.get(f"{metadata.get('general.architecture')}.attention.causal", True):
        return limit
    # An encoder sees its whole input at once, in one batch.
    batch = worker.spec.options.get("ubatch-size", "")
    return min(limit, int(batch) if batch.isdecimal() else DEFAULT_UBATCH)


async def _truncated(worker: Worker, text: str) -> str | list[int]:
    limit = _longest_input(worker)
    if (
        len(text.encode()) + SPECIAL_TOKENS <= limit
        or len(tokens := await tokenize(worker, text)) <= limit
    ):
        return text
    # A closing token that the tokenizer adds must stay: some models pool on it.
    closing = (
        tokens[-1:] if tokens[-1:] != (await tokenize(worker, text, add_special=False))[-1:] else []
    )
    return tokens[: limit - len(closing)] + closing
