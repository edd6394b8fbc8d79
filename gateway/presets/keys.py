"""Every key that is not simply a flag for the worker. A new key is one row here."""

from dataclasses import dataclass
from typing import Literal

from backends.programs.flags import known_flags
from gateway.chat.request import REASONING_FORMATS
from gateway.families.table import BY_NAME, FORWARD
from gateway.presets import values as v
from gateway.presets.json_values import MESSAGES_FILE, STOP_STRINGS

Scope = Literal["option", "worker", "profile", "field", "kwarg", "preset", "router"]
"""Where a value goes: a worker's flags, a WorkerSpec field, a Profile field, a request field, a
template kwarg, the loader itself, or the gateway's own settings."""
Target = tuple[Scope, str]


@dataclass(frozen=True)
class Key:
    name: str
    type: v.Type
    target: Target
    description: str = ""
    inherited: bool = True


OWN_KEYS = (
    Key("url", v.URLS, ("worker", "urls"), "Running servers to attach to."),
    Key("api-key", v.TEXT, ("worker", "api_key"), "The key sent to the servers at `url`."),
    Key("remote-model", v.TEXT, ("worker", "remote_model"), "The model's name at that server."),
    Key("cmd", v.COMMAND, ("worker", "command"), "The command line that starts the server."),
    Key("cmd-stop", v.COMMAND, ("worker", "stop_command"), "The command line that ends it."),
    Key("health-path", v.ROUTE, ("worker", "health_path"), "It answers 200 there once ready."),
    Key("memory", v.SIZE, ("worker", "memory"), "The main memory that `cmd` takes."),
    Key("gpu-memory", v.SIZE, ("worker", "gpu_memory"), "The GPU memory that `cmd` takes."),
    Key("binary", v.PROGRAM, ("worker", "binary"), "The llama-server that runs this model."),
    Key(
        "load-on-startup",
        v.BOOLEAN,
        ("worker", "load_on_startup"),
        "Start the worker with the gateway.",
    ),
    Key(
        "stop-timeout",
        v.SECONDS,
        ("worker", "stop_timeout"),
        "Seconds a stopping worker gets before it is killed.",
    ),
    Key(
        "backend",
        v.choice("auto", "cuda", "rocm", "vulkan", "cpu"),
        ("worker", "backend"),
        "Where the model runs.",
    ),
    Key("engine", v.choice("llama-server", "python"), ("worker", "engine"), "What runs the model."),
    Key("env", v.VARIABLES, ("worker", "env"), "Variables for the worker, as NAME=value words."),
    Key("max-ctx-size", v.INTEGER, ("worker", "max_context"), "A cap on the trained context."),
    Key("replicas", v.COUNT, ("worker", "replicas"), "How many copies of the worker run."),
    Key("pin", v.BOOLEAN, ("worker", "pin"), "Never evict the worker."),
    Key(
        "sleep-idle-seconds",
        v.NUMBER,
        ("worker", "sleep_idle_seconds"),
        "Unload the worker after this long unused.",
    ),
    Key(
        "fallback", v.TEXT, ("profile", "fallback"), "The model that answers when this one cannot."
    ),
    Key(
        "dialect",
        v.choice("auto", FORWARD, *BY_NAME),
        ("profile", "dialect"),
        "The model's family, or `worker`.",
    ),
    Key(
        "stream-arguments",
        v.BOOLEAN,
        ("profile", "stream_arguments"),
        "Send a call's arguments as they are written.",
    ),
    Key(
        "fetch-media",
        v.BOOLEAN,
        ("profile", "fetch_media"),
        "Fetch the images that clients give by URL.",
    ),
    Key(
        "markers",
        v.choice("mask", "keep", "raw"),
        ("profile", "markers"),
        "How control tokens in text are made safe.",
    ),
    Key(
        "recover",
        v.choice("on", "off", "sentences"),
        ("profile", "recover"),
        "Which early ends are continued.",
    ),
    Key(
        "repair-history",
        v.BOOLEAN,
        ("profile", "repair_history"),
        "Make histories fit the chat template.",
    ),
    Key(
        "validate",
        v.BOOLEAN,
        ("profile", "validate"),
        "Check replies against the client's schemas.",
    ),
    Key("stop-loops", v.BOOLEAN, ("profile", "stop_loops"), "End a reply that repeats itself."),
    Key(
        "read-ahead",
        v.BOOLEAN,
        ("profile", "read_ahead"),
        "Process the start of a chat's next prompt while the worker is idle.",
    ),
    Key(
        "schema-in-prompt",
        v.BOOLEAN,
        ("profile", "schema_in_prompt"),
        "Show the model the schema of its answer.",
    ),
    Key(
        "system-prompt-file",
        v.TEXT_FILE,
        ("profile", "system_prompt"),
        "The system prompt of a chat that begins with none.",
    ),
    Key("messages-file", MESSAGES_FILE, ("profile", "messages"), "Messages that begin every chat."),
    Key(
        "extends",
        v.TEXT,
        ("preset", "extends"),
        "The section whose keys this one starts from.",
        inherited=False,
    ),
    Key("alias", v.NAMES, ("preset", "aliases"), "Other names for this model.", inherited=False),
    Key(
        "display-name",
        v.TEXT,
        ("profile", "display_name"),
        "The name that a client shows.",
        inherited=False,
    ),
    Key("description", v.TEXT, ("profile", "description"), "A note for the list.", inherited=False),
    Key("unlisted", v.BOOLEAN, ("profile", "unlisted"), "Leave it out of the lists of models."),
    Key("tags", v.NAMES, ("preset", "tags"), "Accepted; has no effect."),
    Key("dedup-cache-models", v.BOOLEAN, ("preset", "dedup"), "Accepted; has no effect."),
)


def _fields(type: v.Type, names: str) -> list[Key]:
    return [Key(name, type, ("field", name.replace("-", "_"))) for name in names.split()]


ALL_KWARGS: Target = ("kwarg", "")

REQUEST_KEYS = (
    Key("n-predict", v.LIMIT, ("profile", "max_tokens"), "The default limit on generated tokens."),
    Key("reasoning", v.TOGGLE, ("profile", "thinking"), "Whether the model thinks."),
    Key("reasoning-effort", v.EFFORT, ("profile", "effort"), "How hard the model thinks."),
    Key(
        "reasoning-budget", v.LIMIT, ("profile", "thinking_budget"), "The limit on thinking tokens."
    ),
    Key(
        "reasoning-budget-message",
        v.TEXT,
        ("profile", "budget_message"),
        "Text that ends a thought at its budget.",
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
    Key("stop", STOP_STRINGS, ("field", "stop"), "Stop strings: one, or a JSON list."),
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
    """The names of the request's fields, from those of keys, flags or fields."""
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
RIVALS = {a: b for pair in _SAME_MEANING for a, b in (pair, pair[::-1])}
"""Two ways to set one thing. Setting either cancels an inherited value of the other."""
