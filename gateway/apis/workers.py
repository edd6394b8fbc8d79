"""Routes that load, unload and show workers. The first two answer as llama-server's router does."""

from litestar import get, post
from litestar.datastructures import State
from litestar.types import ASGIApp, Scope
from msgspec import Struct

from backends.threads import in_background
from gateway.apis.fields import convert
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.routing import policy
from gateway.routing.deployment import Deployment, Replica
from gateway.web.middleware import ADMIN, context_of, query_of
from gateway.web.responder import Responder, exchange

RUNNING = (policy.State.LOADING, policy.State.LOADED)


class Command(Struct):
    model: str = ""
    wait: bool = False


async def load(http: Responder) -> None:
    command, gateway = convert(await http.read_json(), Command), http.gateway
    preset = gateway.find(command.model, http.caller)
    http.trace.model = preset.name
    if preset.disabled:
        raise GatewayError(
            503, f"Model {preset.name!r} is disabled: {preset.disabled}", code="model_disabled"
        )
    if command.wait:
        await gateway.pool.load(preset.worker)
    elif gateway.pool.deployment(preset.worker).state in RUNNING:
        raise bad_request("model is already running", "model")
    else:
        gateway.spawn(gateway.load([preset.worker]))
    await http.send_json({"success": True})


async def unload(http: Responder) -> None:
    command, pool = convert(await http.read_json(), Command), http.gateway.pool
    preset = http.gateway.find(command.model, http.caller)
    http.trace.model = preset.name
    deployment = pool.deployment(preset.worker)
    if deployment.state not in RUNNING:
        raise bad_request("model is not running", "model")
    pool.unload(preset.worker)
    if command.wait or deployment.state is policy.State.UNLOADING:
        await pool.until(
            lambda: (
                deployment.leave_after is None and deployment.state is not policy.State.UNLOADING
            )
        )
    await http.send_json({"success": True})


def describe_replica(deployment: Deployment, replica: Replica) -> Json:
    placement, resident = deployment.placement, replica.state is not policy.State.UNLOADED
    return {
        "worker": deployment.spec.id,
        "replica": replica.index,
        "state": deployment.state if deployment.placing else replica.state,
        "backend": "attached" if deployment.spec.urls else placement.backend if placement else None,
        "devices": placement.devices if placement else (),
        "memory_bytes": dict(deployment.needs or {}) if resident else {},
        "slots": replica.slots,
        "busy": replica.busy,
        "queued": deployment.waiting,
        "pid": replica.worker.pid if replica.worker else None,
        "loads": deployment.counts["load"],
        "restarts": deployment.counts["restart"],
        "error": replica.failure,
    }


@post("/models/load", opt=ADMIN)
async def load_model() -> ASGIApp:
    return exchange(load)


@post("/models/unload", opt=ADMIN)
async def unload_model() -> ASGIApp:
    return exchange(unload)


@get("/admin/workers", opt=ADMIN)
async def list_workers(state: State) -> Json:
    gateway: Gateway = state.gateway
    models: dict[Deployment, list[str]] = {}
    for name, preset in gateway.catalog.presets.items():
        models.setdefault(gateway.pool.deployment(preset.worker), []).append(name)
    workers = [
        describe_replica(g, replica) | {"models": models.get(g, [])}
        for g in gateway.pool.deployments
        for replica in g.replicas
    ]
    problems = [f"{problem.severity}: {problem}" for problem in gateway.catalog.problems]
    problems += [f"warning: {notice}" for notice in await in_background(gateway.slow_builds)]
    return {"workers": workers, "problems": problems, "reload_error": gateway.watch.error}


@get("/admin/logs", opt=ADMIN)
async def show_logs(state: State, scope: Scope) -> Json:
    gateway: Gateway = state.gateway
    replicas = gateway.pool.deployment(
        gateway.find(query_of(scope, "model"), context_of(scope).caller).worker
    ).replicas
    return {
        "replicas": [
            {"lines": list(replica.log.lines), "total": replica.log.total} for replica in replicas
        ]
    }


ROUTES = [load_model, unload_model, list_workers, show_logs]
