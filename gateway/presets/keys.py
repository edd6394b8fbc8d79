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
    _worker(
        "url",
        v.URLS,
        "Running servers to attach to, separated by commas. Each is a replica, and so is each "
        "address of a `dns+http://` name. Beside `cmd`, it is where that server listens.",
        field="urls",
    ),
    _worker(
        "api-key",
        v.TEXT,
        "The bearer token for the server of `url` or `cmd`. One in `[*]` is sent only if `[*]` "
        "has a `url` too.",
    ),
    _worker(
        "remote-model",
        v.TEXT,
        "The model's name at that server. It is not needed if the server has one model, or one "
        "with this section's name.",
    ),
    _worker(
        "cmd",
        v.COMMAND,
        "The command line that starts a server, run without a shell. `${PORT}` becomes a free "
        "port. The section's llama-server flags do not reach it.",
        field="command",
    ),
    _worker(
        "cmd-stop",
        v.COMMAND,
        "The command line that ends that server, run also after it or the gateway has died. It "
        "may hold `${PORT}` and `${PID}`, and gets twice the `stop-timeout`.",
        field="stop_command",
    ),
    _worker(
        "health-path",
        v.ROUTE,
        "A path that answers 200 once the server is ready, for one that listens before it is.",
    ),
    _worker("memory", v.SIZE, "The main memory that `cmd` takes, such as `8GiB`."),
    _worker(
        "gpu-memory",
        v.SIZE,
        "The GPU memory that `cmd` takes, counted against the cards in their order.",
    ),
    _worker(
        "binary", v.PROGRAM, "The llama-server that runs this model, in place of the gateway's."
    ),
    _worker("load-on-startup", v.BOOLEAN, "Start the worker with the gateway."),
    _worker("stop-timeout", v.SECONDS, "Seconds a stopping worker gets before it is killed."),
    _worker(
        "backend",
        v.choice("auto", "cuda", "rocm", "vulkan", "cpu"),
        "Where the model runs. `auto` follows `--backend`, and then prefers CUDA, ROCm, Metal and "
        "Vulkan, in that order.",
    ),
    _worker("engine", v.choice("llama-server", "python"), "What runs the model."),
    _worker("env", v.VARIABLES, "Variables for the worker, as NAME=value words."),
    _worker(
        "max-ctx-size",
        v.CONTEXT_CAP,
        "Without `ctx-size`, the model gets its trained context up to this many tokens. `auto`, "
        "which found models have, is what memory holds.",
        field="max_context",
    ),
    _worker(
        "replicas",
        v.whole_number_in(1, 64),
        "How many copies of the worker run, as far as memory allows, up to 64. They count as one "
        "under `--models-max`.",
    ),
    _worker("pin", v.BOOLEAN, "Never unload the worker, to make room or because it is idle."),
    _worker("sleep-idle-seconds", v.NUMBER, "Unload the worker after this long with no request."),
    _profile(
        "fallback",
        v.TEXT,
        "The model that answers if this one is disabled, cannot load, has a full queue or keeps "
        "failing.",
    ),
    _profile(
        "dialect",
        v.choice("auto", FORWARD, *BY_NAME),
        "The model's family. `auto` finds it from the template, and `worker` has llama-server "
        "render and parse.",
    ),
    _profile(
        "stream-arguments",
        v.BOOLEAN,
        "Always send a call's arguments as they are written, so that their types cannot be "
        "corrected. Otherwise that happens only once a call has kept a stream silent for "
        "`--keep-alive-seconds`.",
    ),
    _profile("fetch-media", v.BOOLEAN, "Fetch the images that clients give by URL."),
    _profile(
        "markers",
        v.choice("mask", "keep", "raw"),
        "How control tokens in a client's text reach the model. `keep` spells them in ordinary "
        "tokens, which can still make it stop. `raw` sends the real token, so use it only for "
        "trusted text.",
    ),
    _profile(
        "recover",
        v.choice("on", "off", "sentences"),
        "Which early ends are continued. `sentences` adds answers that stop on a word, on a comma "
        "or inside code, which a one-word answer does too.",
    ),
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
    _profile(
        "messages-file",
        v.MESSAGES_FILE,
        "A JSON list of messages, each with a `role` and a `content`, that begin every chat.",
        field="messages",
    ),
    Key(
        "extends",
        v.TEXT,
        EXTENDS,
        "The section whose keys this one starts from. A section that is extended and names no "
        "model is not served.",
        inherited=False,
    ),
    Key(
        "alias",
        v.NAMES,
        ALIASES,
        "Other names for this model, separated by commas. In a pattern, `*` is any text and `?` "
        "is one character. Names win over patterns, and then the pattern with the most fixed "
        "characters.",
        inherited=False,
    ),
    Key(
        "display-name",
        v.TEXT,
        ("profile", "display_name"),
        "The name that a client shows.",
        inherited=False,
    ),
    Key(
        "description",
        v.TEXT,
        ("profile", "description"),
        "A note for the list of models.",
        inherited=False,
    ),
    _profile("unlisted", v.BOOLEAN, "Leave the model out of the lists. It still answers."),
    Key("tags", v.NAMES, ("preset", "tags"), "Accepted; has no effect."),
    Key("dedup-cache-models", v.BOOLEAN, ("preset", "dedup"), "Accepted; has no effect."),
)


REQUEST_KEYS = (
    _profile("n-predict", v.LIMIT, "The default limit on generated tokens.", field="max_tokens"),
    _profile(
        "reasoning",
        v.TOGGLE,
        "Whether the model thinks. `auto` leaves it to the template.",
        field="thinking",
    ),
    _profile(
        "reasoning-effort",
        v.EFFORT,
        "How hard the model thinks, from `none` to `max`.",
        field="effort",
    ),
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
        "Keep earlier turns' thoughts in the prompt, which keeps its cache and takes context. The "
        "client must send them back, and some templates, such as Qwen3's and Qwen3.5's, cannot "
        "keep them.",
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
    Key(
        "reasoning-format",
        v.choice(*REASONING_FORMATS),
        ("field", "reasoning_format"),
        "Where a chat's thought goes: `reasoning_content`, `reasoning`, `inline` between "
        "`<think>` tags, or `hidden`. llama-server's names work too. A request may set "
        "`reasoning_format`, or hide the thought with `include_reasoning: false`.",
    ),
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
    Key(
        "stop",
        v.STOP_STRINGS,
        ("field", "stop"),
        "Stop strings: one, or a JSON list. They apply to the answer, not to thoughts or calls.",
    ),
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
    "The per-request keys for which the client's value is ignored. A grammar and a schema "
    "cannot be forced.",
)
KEYS = {key.name: key for key in (*OWN_KEYS, FORCE, *REQUEST_KEYS, *ROUTER_KEYS)}

_SAME_MEANING: tuple[tuple[Target, Target], ...] = (
    (("profile", "thinking"), ("kwarg", "enable_thinking")),
    (("profile", "effort"), ("kwarg", "reasoning_effort")),
    (("field", "grammar"), ("field", "json_schema")),
)
ALTERNATIVES = {a: b for pair in _SAME_MEANING for a, b in (pair, pair[::-1])}
"""Two ways to set one thing. Setting either cancels an inherited value of the other."""
