"""Every key that is not simply a flag for the worker. A new key is one row here."""

from dataclasses import dataclass
from typing import Literal

from backends.programs.flags import known_flags
from gateway.chat.request import REASONING_FORMATS
from gateway.families.table import BY_NAME, FORWARD
from gateway.presets import values as v

Scope = Literal["option", "worker", "profile", "field", "kwarg", "preset", "router"]
"""Where a value goes: a worker's flags, a WorkerSpec field, a Profile field, a request field, a
template kwarg, the loader itself, or the gateway's own settings."""
Target = tuple[Scope, str]

ALIASES: Target = ("preset", "aliases")
ALL_KWARGS: Target = ("kwarg", "")
API_KEY: Target = ("worker", "api_key")
COMMAND: Target = ("worker", "command")
CONTEXT: Target = ("option", "ctx-size")
EXTENDS: Target = ("preset", "extends")
MAX_CONTEXT: Target = ("worker", "max_context")
MODEL: Target = ("option", "model")
URLS: Target = ("worker", "urls")


@dataclass(frozen=True)
class Key:
    name: str
    type: v.Type
    target: Target
    description: str = ""
    inherited: bool = True


def _worker(name: str, type: v.Type, description: str, field: str = "") -> Key:
    """A key that sets the WorkerSpec field of its own name, unless `field` names another."""
    return Key(name, type, ("worker", field or name.replace("-", "_")), description)


def _profile(name: str, type: v.Type, description: str, field: str = "") -> Key:
    """A key that sets the Profile field of its own name, unless `field` names another."""
    return Key(name, type, ("profile", field or name.replace("-", "_")), description)


def _fields(type: v.Type, names: str) -> list[Key]:
    """Keys that each set llama-server's request field of the same name."""
    return [Key(name, type, ("field", name.replace("-", "_"))) for name in names.split()]


OWN_KEYS = (
    _worker("url", v.URLS, "Running servers to attach to.", field="urls"),
    _worker("api-key", v.TEXT, "The key sent to the servers at `url`."),
    _worker("remote-model", v.TEXT, "The model's name at that server."),
    _worker("cmd", v.COMMAND, "The command line that starts the server.", field="command"),
    _worker("cmd-stop", v.COMMAND, "The command line that ends it.", field="stop_command"),
    _worker("health-path", v.ROUTE, "It answers 200 there once ready."),
    _worker("memory", v.SIZE, "The main memory that `cmd` takes."),
    _worker("gpu-memory", v.SIZE, "The GPU memory that `cmd` takes."),
    _worker("binary", v.PROGRAM, "The llama-server that runs this model."),
    _worker("load-on-startup", v.BOOLEAN, "Start the worker with the gateway."),
    _worker("stop-timeout", v.SECONDS, "Seconds a stopping worker gets before it is killed."),
    _worker("backend", v.choice("auto", "cuda", "rocm", "vulkan", "cpu"), "Where the model runs."),
    _worker("engine", v.choice("llama-server", "python"), "What runs the model."),
    _worker("env", v.VARIABLES, "Variables for the worker, as NAME=value words."),
    _worker(
        "max-ctx-size",
        v.CONTEXT_CAP,
        "A cap on the trained context, or `auto` for what memory holds.",
        field="max_context",
    ),
    _worker("replicas", v.whole_number_in(1, 64), "How many copies of the worker run."),
    _worker("pin", v.BOOLEAN, "Never evict the worker."),
    _worker("sleep-idle-seconds", v.NUMBER, "Unload the worker after this long unused."),
    _profile("fallback", v.TEXT, "The model that answers when this one cannot."),
    _profile("dialect", v.choice("auto", FORWARD, *BY_NAME), "The model's family, or `worker`."),
    _profile("stream-arguments", v.BOOLEAN, "Send a call's arguments as they are written."),
    _profile("fetch-media", v.BOOLEAN, "Fetch the images that clients give by URL."),
    _profile(
        "markers", v.choice("mask", "keep", "raw"), "How control tokens in text are made safe."
    ),
    _profile("recover", v.choice("on", "off", "sentences"), "Which early ends are continued."),
    _profile("repair-history", v.BOOLEAN, "Make histories fit the chat template."),
    _profile("validate", v.BOOLEAN, "Check replies against the client's schemas."),
    _profile("stop-loops", v.BOOLEAN, "End a reply that repeats itself."),
    _profile(
        "read-ahead",
        v.BOOLEAN,
        "Process the start of a chat's next prompt while the worker is idle.",
    ),
    _profile("schema-in-prompt", v.BOOLEAN, "Show the model the schema of its answer."),
    _profile(
        "system-prompt-file",
        v.TEXT_FILE,
        "The system prompt of a chat that begins with none.",
        field="system_prompt",
    ),
    _profile("messages-file", v.MESSAGES_FILE, "Messages that begin every chat.", field="messages"),
    Key(
        "extends", v.TEXT, EXTENDS, "The section whose keys this one starts from.", inherited=False
    ),
    Key("alias", v.NAMES, ALIASES, "Other names for this model.", inherited=False),
    Key(
        "display-name",
        v.TEXT,
        ("profile", "display_name"),
        "The name that a client shows.",
        inherited=False,
    ),
    Key("description", v.TEXT, ("profile", "description"), "A note for the list.", inherited=False),
    _profile("unlisted", v.BOOLEAN, "Leave it out of the lists of models."),
    Key("tags", v.NAMES, ("preset", "tags"), "Accepted; has no effect."),
    Key("dedup-cache-models", v.BOOLEAN, ("preset", "dedup"), "Accepted; has no effect."),
)


REQUEST_KEYS = (
    _profile("n-predict", v.LIMIT, "The default limit on generated tokens.", field="max_tokens"),
    _profile("reasoning", v.TOGGLE, "Whether the model thinks.", field="thinking"),
    _profile("reasoning-effort", v.EFFORT, "How hard the model thinks.", field="effort"),
    _profile("reasoning-budget", v.LIMIT, "The limit on thinking tokens.", field="thinking_budget"),
    _profile(
        "reasoning-budget-message",
        v.TEXT,
        "Text that ends a thought at its budget.",
        field="budget_message",
    ),
    Key(
        "chat-template-kwargs",
        v.OBJECT,
        ALL_KWARGS,
        "Variables for the chat template, merged key by key.",
    ),
    Key(
        "reasoning-preserve",
        v.BOOLEAN,
        ("kwarg", "preserve_reasoning"),
        "Keep earlier turns' thoughts in the prompt.",
    ),
    *_fields(v.NUMBER, "temperature top-p min-p typical-p top-n-sigma"),
    *_fields(v.NUMBER, "xtc-probability xtc-threshold dynatemp-range"),
    *_fields(v.NUMBER, "repeat-penalty presence-penalty frequency-penalty dry-multiplier dry-base"),
    *_fields(v.NUMBER, "adaptive-target adaptive-decay"),
    *_fields(v.INTEGER, "top-k seed"),
    *_fields(v.whole_number_in(0), "dry-allowed-length"),
    *_fields(v.whole_number_in(0, 2), "mirostat"),
    *_fields(v.whole_number_in(-1), "repeat-last-n dry-penalty-last-n"),
    *_fields(v.BOOLEAN, "ignore-eos backend-sampling cache-prompt"),
    *_fields(v.TEXT, "grammar"),
    *_fields(v.choice(*REASONING_FORMATS), "reasoning-format"),
    *_fields(v.SAMPLERS, "samplers"),
    *_fields(v.BIASES, "logit-bias"),
    *_fields(v.OBJECT, "json-schema"),
    Key("dry-sequence-breaker", v.BREAKERS, ("field", "dry_sequence_breakers")),
    Key("dynatemp-exp", v.NUMBER, ("field", "dynatemp_exponent")),
    Key("mirostat-lr", v.NUMBER, ("field", "mirostat_eta")),
    Key("mirostat-ent", v.NUMBER, ("field", "mirostat_tau")),
    Key("sampling-seq", v.TEXT, ("field", "samplers")),
    Key("keep", v.INTEGER, ("field", "n_keep")),
    Key("cache-reuse", v.INTEGER, ("field", "n_cache_reuse")),
    Key("reverse-prompt", v.STRINGS, ("field", "stop")),
    Key("stop", v.STOP_STRINGS, ("field", "stop"), "Stop strings: one, or a JSON list."),
    Key("grammar-file", v.TEXT_FILE, ("field", "grammar")),
    Key("json-schema-file", v.OBJECT_FILE, ("field", "json_schema")),
)

_ROUTER = (
    "host port reuse-port api-prefix api-key-file ssl-key-file ssl-cert-file connect connect-code "
    "models-dir models-preset models-max models-memory-margin models-autoload "
    "mcp-servers-config mcp-servers-json"
)
ROUTER_KEYS = tuple(
    Key(name, v.TEXT, ("router", name), "A setting of the server; it never reaches a worker.")
    for name in _ROUTER.split()
)

_FORCEABLE = {
    spelling.replace("_", "-"): key.target[1] or "template_kwargs"
    for key in REQUEST_KEYS
    for spelling in (key.name, key.target[1])
    if spelling and key.target[1] not in ("grammar", "json_schema", "preserve_reasoning")
} | {"max-completion-tokens": "max_tokens", "enable-thinking": "thinking"}


def _forced(value: object) -> tuple[str, ...]:
    """The fields that `force` names. Each may be written as its key, its flag or itself."""
    fields = []
    for name in v.items(value, ", "):
        spelling = name.lower().replace("_", "-")
        flag = known_flags().get(spelling)
        if not (field := _FORCEABLE.get(flag.name if flag else spelling)):
            raise ValueError(f"a list of per-request keys such as temp and top-p; {name} is none")
        fields.append(field)
    return tuple(fields)


FORCE = Key(
    "force",
    v.Type(_forced, v.NAMES.schema),
    ("profile", "forced"),
    "The per-request keys for which the client's value is ignored.",
)
KEYS = {key.name: key for key in (*OWN_KEYS, FORCE, *REQUEST_KEYS, *ROUTER_KEYS)}

_SAME_MEANING: tuple[tuple[Target, Target], ...] = (
    (("profile", "thinking"), ("kwarg", "enable_thinking")),
    (("profile", "effort"), ("kwarg", "reasoning_effort")),
    (("field", "grammar"), ("field", "json_schema")),
)
ALTERNATIVES = {a: b for pair in _SAME_MEANING for a, b in (pair, pair[::-1])}
"""Two ways to set one thing. Setting either cancels an inherited value of the other."""
