"""Routes that load, unload and show workers. The first two answer as llama-server's router does."""

from litestar import get, post
from litestar.datastructures import State
from litestar.types import ASGIApp, Scope
from msgspec import Struct

from backends.threads import in_background
from gateway.apis.exchange import Exchange, exchange
from gateway.apis.fields import convert
from gateway.apis.front import ADMIN, query_of, visit_of
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.routing import policy
from gateway.routing.group import Group, Seat

RUNNING = (policy.State.LOADING, policy.State.LOADED)


class Command(Struct):
    model: str = ""
    wait: bool = False


async def load(http: Exchange) -> None:
    command, gateway = convert(await http.read_json(), Command), http.gateway
    preset = gateway.find(command.model, http.caller)
    http.trace.model = preset.name
    if preset.disabled:
        raise GatewayError(503, f"Model {preset.name!r} is disabled: {preset.disabled}", code="model_disabled")
    if command.wait:
        await gateway.pool.load(preset.worker)
    elif gateway.pool.group(preset.worker).state in RUNNING:
        raise bad_request("model is already running", "model")
    else:
        gateway.spawn(gateway.load([preset.worker]))
    await http.send_json({"success": True})


async def unload(http: Exchange) -> None:
    command, pool = convert(await http.read_json(), Command), http.gateway.pool
    preset = http.gateway.find(command.model, http.caller)
    http.trace.model = preset.name
    group = pool.group(preset.worker)
    if group.state not in RUNNING:
        raise bad_request("model is not running", "model")
    pool.unload(preset.worker)
    if command.wait or group.state is policy.State.UNLOADING:
        await pool.until(lambda: group.leave_after is None and group.state is not policy.State.UNLOADING)
    await http.send_json({"success": True})


def describe_seat(group: Group, seat: Seat) -> Json:
    placement, resident = group.placement, seat.state is not policy.State.UNLOADED
    return {
        "worker": group.spec.id,
        "replica": seat.index,
        "state": group.state if group.placing else seat.state,
        "backend": "attached" if group.spec.urls else placement.backend if placement else None,
        "devices": placement.devices if placement else (),
        "memory_bytes": dict(group.needs or {}) if resident else {},
        "slots": seat.slots,
        "busy": seat.busy,
        "queued": group.waiting,
        "pid": seat.worker.pid if seat.worker else None,
        "loads": group.counts["load"],
        "restarts": group.counts["restart"],
        "error": seat.failure,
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
    models: dict[Group, list[str]] = {}
    for name, preset in gateway.catalog.presets.items():
        models.setdefault(gateway.pool.group(preset.worker), []).append(name)
    workers = [describe_seat(g, seat) | {"models": models.get(g, [])} for g in gateway.pool.groups for seat in g.seats]
    problems = [f"{problem.severity}: {problem}" for problem in gateway.catalog.problems]
    problems += [f"warning: {notice}" for notice in await in_background(gateway.slow_builds)]
    return {"workers": workers, "problems": problems, "reload_error": gateway.watch.error}


@get("/admin/logs", opt=ADMIN)
async def show_logs(state: State, scope: Scope) -> Json:
    gateway: Gateway = state.gateway
    seats = gateway.pool.group(gateway.find(query_of(scope, "model"), visit_of(scope).caller).worker).seats
    return {"replicas": [{"lines": list(seat.log.lines), "total": seat.log.total} for seat in seats]}


ROUTES = [load_model, unload_model, list_workers, show_logs]
