"""Which tests are `live`: those that start the llama-server that the environment chooses."""

import inspect

from tests.support import lab

STARTERS = ("GatewayServer", "app_client", "llama_server", "tokens_over_floor")
# Their gateways start no llama-server.
NO_WORKER = (
    "tests/engine/",
    "::test_a_running_gateway_gives_the_context_and_no_key_is_printed",
    "::test_with_no_key_on_a_public_address",
)


def is_live(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if lab.OLD_BUILD in parameters or any(part in item.nodeid for part in NO_WORKER):
        return False
    names = _reached(item.module, [item.originalname, *item.fixturenames])
    return not names.isdisjoint(STARTERS)


def _reached(module, names):
    """These names, and all that the module's own functions among them use, at any depth."""
    reached, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name in reached:
            continue
        reached.add(name)
        function = inspect.unwrap(vars(module).get(name))
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            waiting += function.__code__.co_names
    return reached
