"""How long requests wait for a worker that is still loading.

A slow load cannot be told from one that never ends, so the load itself goes on. Its requests give
up, and the worker may then be evicted for another model.
"""

import logging
import math
from collections.abc import Callable

from gateway.chat.errors import Unavailable
from gateway.routing.deployment import Deployment
from gateway.routing.policy import State
from gateway.routing.replica import Replica
from gateway.routing.ticket import Ticket
from gateway.settings import Settings

logger = logging.getLogger(__name__)
LONG_LOAD_SECONDS = 300
RETRY_AFTER_SECONDS = 5


class SlowLoads:
    """Owns no state. The pool calls `end_waits` after every change, and at the time it returns."""

    def __init__(self, settings: Settings, on_overdue: Callable[[Deployment, str], None]) -> None:
        self._short = settings.hang_seconds
        self._long = max(self._short, min(LONG_LOAD_SECONDS, settings.stall_seconds))
        self._longest = max(self._short, settings.stall_seconds)
        self._on_overdue = on_overdue

    def end_waits(self, deployment: Deployment, now: float) -> float:
        """Refuse the requests that have waited enough, and return when to look again."""
        loading = [each for each in deployment.replicas if each.state is State.LOADING]
        if not loading:
            return math.inf
        limit = self._long if deployment.spec.urls else self._longest
        times = [self._mark_if_overdue(deployment, replica, limit, now) for replica in loading]
        if deployment.state is not State.LOADED:
            began = max(replica.loading_since for replica in loading)
            all_report_loading = all(replica.reports_loading for replica in loading)
            self._refuse(deployment, now - began, limit, all_report_loading)
            times += [began + wait for wait in (self._short, self._long) if began + wait > now]
        return min(times)

    def _mark_if_overdue(
        self, deployment: Deployment, replica: Replica, limit: float, now: float
    ) -> float:
        """Mark a load that has outlasted `limit`, and return when to look again."""
        if replica.is_overdue:
            return math.inf
        if now < replica.loading_since + limit:
            return replica.loading_since + limit
        replica.is_overdue = True
        replica.failure = f"it has been loading for more than {limit:g} s"
        logger.error("%s is not ready: %s", deployment.spec.id, replica.failure)
        if deployment.state is not State.LOADED:
            self._on_overdue(deployment, replica.failure)
        return now  # The policy may now give its room to another model.

    def _refuse(
        self, deployment: Deployment, age: float, limit: float, reports_loading: bool
    ) -> None:
        with_fallback = self._short if reports_loading else self._long
        if age >= with_fallback:
            error = _still_loading(deployment, age)
            deployment.admission.refuse(error, lambda ticket: age >= limit or ticket.has_fallback)

        def is_ended_by_unload(ticket: Ticket) -> bool:
            may_get_an_answer = ticket.takes_slot and not reports_loading and age < self._short
            return ticket.since <= deployment.unload_asked_at and not may_get_an_answer

        if deployment.unload_cutoff is not None:
            message = f"{deployment.spec.id!r} was unloaded before it had finished loading."
            error = Unavailable(503, message, code="model_unloaded")
            deployment.admission.refuse(error, is_ended_by_unload)


def _still_loading(deployment: Deployment, age: float) -> Unavailable:
    name = deployment.spec.id
    advice = (
        "Check the server at its `url`."
        if deployment.spec.urls
        else f"`llama-gateway logs {name}` shows how far it is, and `llama-gateway unload {name}` "
        "ends the load."
    )
    message = f"The worker of {name!r} is still loading after {age:.0f} s. {advice}"
    headers = {"retry-after": str(RETRY_AFTER_SECONDS)}
    return Unavailable(503, message, code="model_loading", headers=headers)
