"""Says which setting gives a model more context, and where its user can make it."""

from gateway.presets.keys import CONTEXT, MAX_CONTEXT
from gateway.presets.resolve import Resolved
from gateway.presets.sources import COMMAND_LINE


def context_advice(model: Resolved, has_preset_file: bool) -> str:
    """A clause that can follow "Shorten the messages, or"."""
    if model.is_external:
        return "give the model's own server a larger context"
    size, cap = model.settings.get(CONTEXT), model.settings.get(MAX_CONTEXT)
    deciding = size or (cap if cap and cap.value > 0 else None)
    if deciding and deciding.section.file == COMMAND_LINE:
        return f"raise `--{deciding.key.name}` in the gateway's `serve` command"
    if not has_preset_file:
        return "add `-- --ctx-size N` with a larger N to the gateway's `serve` command"
    if deciding and deciding is cap:
        return "raise `max-ctx-size` in the preset file"
    return f"set a larger `ctx-size` for [{model.section.name}] in the preset file"
