"""/api/pull: success for a model that is served, and a download for one on Hugging Face."""

import hashlib
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from litestar import post
from litestar.di import NamedDependency

from backends.errors import BackendError
from gateway.apis.download import Download
from gateway.apis.ollama.decode import Named
from gateway.apis.ollama.encode import OllamaEncoder, json_line
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.cluster.cluster import Cluster
from gateway.models import Models
from gateway.presets.catalog import HUB_PREFIX, REPOSITORY, reference_of
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings
from gateway.web.fields import convert
from gateway.web.responder import Responder, responding

SUCCESS = {"status": "success"}


class Pull(Named):
    stream: bool | None = None


@post("/api/pull", summary="Ollama's pull, which can stream")
@responding
async def pull(
    http: NamedDependency[Responder],
    settings: NamedDependency[Settings],
    models: NamedDependency[Models],
    watch: NamedDependency[PresetWatch],
    cluster: NamedDependency[Cluster],
) -> None:
    body = convert(await http.read_json(), Pull)
    name, streamed = body.asked, body.stream is not False
    await models.look_for(name)
    known = models.catalog.named(name)
    is_served = known and not known.disabled
    is_new = HUB_PREFIX.match(name) and not is_served
    if not is_new or not REPOSITORY.fullmatch(reference_of(name)):
        if not cluster.remote_model(name, http.caller):
            models.find(body.model_in(models.catalog), http.caller)
        await http.send_json(msgspec.Raw(json_line(SUCCESS)))
        return
    if not http.caller.admin:
        message = "Only an admin may download a model. Use `llama-gateway pull`, or an admin's key."
        raise GatewayError(403, message, code="admin_only")
    http.encoder = OllamaEncoder(name, http.trace.began, False, None)
    async with aclosing(_download(settings, reference_of(name), http.trace.id)) as statuses:
        async for status in statuses:
            if streamed:
                await http.stream(json_line(status))
    await watch.offer(reference_of(name))
    if streamed:
        await http.stream(json_line(SUCCESS), last=True)
    else:
        await http.send_json(SUCCESS)


async def _download(settings: Settings, reference: str, owner: str) -> AsyncGenerator[Json, None]:
    """Yields the download's progress. A client that disconnects cancels it, as in Ollama."""
    yield {"status": "pulling manifest"}
    download = Download(settings.cache, {"hf-repo": reference}, owner)
    totals: dict[str, int] = {}
    try:
        async with aclosing(download.run()) as jobs:
            async for job in jobs:
                if job.total:
                    totals[job.step] = job.total
                    yield _progress(job.step, job.done, job.total)
    except BackendError as error:
        raise GatewayError(502, str(error), code="model_load_failed") from error
    for step, total in (totals or {reference: os.path.getsize(download.files["model"])}).items():
        yield _progress(step, total, total)
    yield {"status": "writing manifest"}


def _progress(step: str, done: int, total: int) -> Json:
    """Ollama's clients keep one bar for each digest, so each step has its own."""
    digest = hashlib.sha256(step.encode()).hexdigest()
    status = f"pulling {digest[:12]}"
    return {"status": status, "digest": f"sha256:{digest}", "total": total, "completed": done}
