"""The route from which `doctor` reads a running gateway's report."""

from litestar import get
from litestar.di import NamedDependency

from backends.threads import in_background
from gateway.access.keys import Keys
from gateway.chat.request import Json
from gateway.checkup import checkup
from gateway.models import Models
from gateway.presets.model import Problem
from gateway.presets.watch import PresetWatch
from gateway.routing.policy import State
from gateway.settings import Settings
from gateway.web.guard import ADMIN


@get("/admin/doctor", opt=ADMIN, summary="Describe this gateway's builds, devices and models")
async def describe_gateway(
    settings: NamedDependency[Settings],
    models: NamedDependency[Models],
    watch: NamedDependency[PresetWatch],
    keys: NamedDependency[Keys],
) -> Json:
    catalog, running = models.catalog, {}
    for preset in catalog.presets.values():
        deployment = models.deployment(preset)
        if deployment.placement and deployment.state is not State.UNLOADED:
            running[preset.worker.id] = deployment.placement
    faults = {
        "the last edit was not applied": watch.error,
        "the last good keys are still in use": keys.error,
    }
    known = [Problem("error", f"{what}: {cause}") for what, cause in faults.items() if cause]
    return await in_background(lambda: checkup(settings, catalog, running, known))


ROUTES = [describe_gateway]
