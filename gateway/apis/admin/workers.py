"""Routes that load, unload and show workers. The first two answer as llama-server's router does."""

from collections.abc import Sequence
from typing import TypedDict

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery
from msgspec import Struct

from backends.job import Job, running_jobs
from gateway.access.caller import Caller
from gateway.access.keys import Keys
from gateway.chat.errors import bad_request
from gateway.models import Models, disabled
from gateway.observe.trace import Resolution
from gateway.presets.watch import PresetWatch
from gateway.routing import policy
from gateway.routing.deployment import Deployment
from gateway.routing.pool import Pool
from gateway.routing.replica import Replica
from gateway.web.fields import convert
from gateway.web.guard import ADMIN, LOADING
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding

RUNNING = (policy.State.LOADING, policy.State.LOADED)


class Command(Struct):
    model: str = ""
    wait: bool = False


class Done(TypedDict):
    success: bool


class ListedReplica(TypedDict):
    worker: str
    replica: int
    state: policy.State
    backend: str | None
    devices: Sequence[str]
    memory_bytes: dict[str, int]
    layers: int | None
    gpu_layers: int | None
    placement_warning: str | None
    """What the model lacks because of where it runs, and why."""
    slots: int
    busy: int
    queued: int
    leaving: bool
    """It stops once its running answers have ended."""
    pid: int | None
    loads: int
    restarts: int
    error: str | None
    models: list[str]


class ListedJob(TypedDict):
    id: str
    what: str
    worker: str
    step: str
    done_bytes: int
    total_bytes: int


class WorkerList(TypedDict):
    jobs: list[ListedJob]
    workers: list[ListedReplica]
    problems: list[str]
    reload_error: str | None


class ReplicaLog(TypedDict):
    lines: list[str]
    total: int


class Logs(TypedDict):
    replicas: list[ReplicaLog]


@post("/models/load", summary="Load a model", opt=LOADING | shape(Command, Done))
@responding
async def load_model(
    http: NamedDependency[Responder], models: NamedDependency[Models], pool: NamedDependency[Pool]
) -> None:
    command = convert(await http.read_json(), Command)
    await models.look_for(command.model)
    preset = models.find(command.model, http.caller)
    http.trace.resolution = Resolution(preset.name)
    if preset.disabled:
        raise disabled(preset)
    if command.wait:
        await pool.load(preset.worker)
    elif models.deployment(preset).state in RUNNING:
        raise bad_request("model is already running", "model")
    else:
        models.load_soon(preset.worker)
    await http.send_json(Done(success=True))


@post("/models/unload", summary="Unload a model", opt=LOADING | shape(Command, Done))
@responding
async def unload_model(
    http: NamedDependency[Responder], models: NamedDependency[Models], pool: NamedDependency[Pool]
) -> None:
    command = convert(await http.read_json(), Command)
    preset = models.find(command.model, http.caller)
    http.trace.resolution = Resolution(preset.name)
    deployment = models.deployment(preset)
    if deployment.state not in RUNNING:
        raise bad_request("model is not running", "model")

    def has_stopped() -> bool:
        return deployment.unload_cutoff is None and deployment.state is not policy.State.UNLOADING

    pool.unload(preset.worker)
    if command.wait or deployment.state is policy.State.UNLOADING:
        await pool.until(has_stopped)
    await http.send_json(Done(success=True))


@get("/admin/workers", opt=ADMIN, summary="List the replicas")
async def list_workers(
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
    watch: NamedDependency[PresetWatch],
    keys: NamedDependency[Keys],
) -> WorkerList:
    names: dict[Deployment, list[str]] = {}
    for name, preset in models.catalog.presets.items():
        names.setdefault(models.deployment(preset), []).append(name)
    workers = [
        describe_replica(deployment, replica, names.get(deployment, []))
        for deployment in pool.deployments
        for replica in deployment.replicas
    ]
    problems = [f"{problem.severity}: {problem}" for problem in models.catalog.problems]
    problems += [f"warning: {notice}" for notice in await models.build_notices()]
    if keys.error:
        problems.append(f"error: the last good keys are still in use: {keys.error}")
    jobs = [_describe_job(job) for job in running_jobs()]
    return {"jobs": jobs, "workers": workers, "problems": problems, "reload_error": watch.error}


@get("/admin/logs", opt=ADMIN, summary="Read a worker's last lines")
async def show_logs(
    models: NamedDependency[Models], caller: NamedDependency[Caller], model: FromQuery[str] = ""
) -> Logs:
    preset = models.find(model, caller)
    logs = [replica.log for replica in models.deployment(preset).replicas]
    return {"replicas": [{"lines": list(log.lines), "total": log.total} for log in logs]}


def _describe_job(job: Job) -> ListedJob:
    return {
        "id": job.id,
        "what": job.what,
        "worker": job.owner,
        "step": job.step,
        "done_bytes": job.done,
        "total_bytes": job.total,
    }


def describe_replica(deployment: Deployment, replica: Replica, names: list[str]) -> ListedReplica:
    placement, resident = deployment.placement, replica.state is not policy.State.UNLOADED
    backend, devices = (placement.backend, placement.devices) if placement else (None, ())
    outcome = replica.outcome
    if outcome.shortfall and outcome.shortfall.cause == "no_gpu":
        backend, devices = "cpu", ()
    return {
        "worker": deployment.spec.id,
        "replica": replica.index,
        "state": deployment.state if deployment.placing else replica.state,
        "backend": "attached" if deployment.spec.urls else backend,
        "devices": devices,
        "memory_bytes": deployment.memory if resident else {},
        "layers": outcome.layers or None,
        "gpu_layers": outcome.gpu_layers if outcome.layers else None,
        "placement_warning": replica.placement_warning,
        "slots": replica.slots,
        "busy": replica.busy,
        "queued": deployment.waiting,
        "leaving": resident and deployment.unload_cutoff is not None,
        "pid": replica.worker.pid if replica.worker else None,
        "loads": deployment.counts["load"],
        "restarts": deployment.counts["restart"],
        "error": replica.failure,
        "models": names,
    }


ROUTES = [load_model, unload_model, list_workers, show_logs]
