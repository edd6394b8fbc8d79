"""/api/embed, and the older /api/embeddings."""

from typing import Annotated

from litestar import post
from litestar.di import NamedDependency
from msgspec import Meta

from backends.workers.worker import Worker
from gateway.apis.ollama.answers import Embedded, EmbeddedPrompt
from gateway.apis.ollama.decode import ModelBody
from gateway.apis.ollama.encode import durations
from gateway.apis.ollama.keep_alive import kept_alive
from gateway.apis.ollama.options import Options, sampling_fields
from gateway.apis.plain.vectors import MAX_INPUTS, Dimensions, shortened
from gateway.models import Models
from gateway.presets.model import Preset
from gateway.routing.pool import Pool
from gateway.turn.path import Turn
from gateway.turn.vectors import embed, truncated
from gateway.web.fields import convert
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding

UNNORMALISED, EUCLIDEAN = -1, 2


class EmbedBody(ModelBody):
    input: str | Annotated[list[str], Meta(max_length=MAX_INPUTS)] | None = None
    prompt: str | None = None
    truncate: bool | None = None
    dimensions: Dimensions = None


@post(
    ["/api/embed", "/api/embeddings"],
    summary="Embed texts, as Ollama does",
    opt=shape(EmbedBody, Embedded, EmbeddedPrompt),
)
@responding
async def embed_texts(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
) -> None:
    raw, trace = await http.read_request(), http.trace
    await http.relay()
    body, older = convert(raw, EmbedBody), trace.received.route == "/api/embeddings"
    sampling_fields(body.options or Options(), raw.get("options") or {}, trace)  # For its warning.
    sent = (body.prompt if older else body.input) or []
    texts = [sent] if isinstance(sent, str) else sent

    async def ask(worker: Worker, _: Preset) -> list[list[float]]:
        if not texts:
            return []
        inputs: list[str | list[int]] = list(texts)
        if body.truncate is not False:
            inputs = [await truncated(worker, text) for text in texts]
        return await embed(worker, inputs, UNNORMALISED if older else EUCLIDEAN, trace)

    with kept_alive(http, models, pool, body.keep_alive):
        vectors = await turn.ask(body.model_in(models.catalog), ask, takes_slot=bool(texts))
    if older:
        await http.send_json(EmbeddedPrompt(embedding=vectors[0] if vectors else []))
        return
    took = durations(trace.began, trace.wait.queue or 0)
    answer: Embedded = {
        "model": trace.resolution.answering_as(body.asked),
        "embeddings": [shortened(vector, body.dimensions) for vector in vectors],
        "total_duration": took["total_duration"],
        "load_duration": took["load_duration"],
        "prompt_eval_count": trace.output.usage.prompt,
    }
    await http.send_json(answer)
