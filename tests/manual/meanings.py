"""What the reference says of names for which the code has no description of its own."""

import json
from pathlib import Path

FAMILY_TEMPLATES = json.loads(Path(__file__).with_name("families.json").read_text())
"""The dialect that each of llama.cpp's templates gets. A slow test checks it against them all."""

UNSET_KEYS = {
    "display-name": "The section's name",
    "n-predict": "No limit",
    "reasoning": "`auto`",
    "reasoning-budget": "No limit",
    "reasoning-effort": "The template's",
    "reasoning-format": "`reasoning_content`",
    "reasoning-preserve": "The template's",
    "sleep-idle-seconds": "Never",
}
"""The defaults that a field's empty value does not tell."""

FLAGS = {
    "`cache-ram`": "It is the memory for saved prompts: 8,192 MiB by default, and at most half of "
    "the free memory and 256 states.",
    "`chat-template`": "The name of a built-in template other than `chatml` turns Jinja off, and "
    "llama-server then takes no tools.",
    "`fit-ctx`": "On a GPU it is 32,768, or less if memory cannot hold that.",
    "`hf-repo-draft`": "The draft comes from this repository: the file that `model-draft` names, "
    "or else the draft for `spec-type`, or else the repository's model.",
    "`hf-token`": "It is used for every repository, in place of `HF_TOKEN`.",
    "`log-verbosity`": "On a GPU it is 4, which logs no prompt. With less, the gateway does not "
    "notice layers that went to the CPU.",
    "`mmap`, `mlock`, `direct-io`, `load-mode`, `spec-ngram-*`": "They are translated into the "
    "form that the worker's build takes.",
    "`mmproj`, `no-mmproj`": "Either one skips the download of the repository's projector.",
    "`offline`": "Only cached files are used, as with `HF_HUB_OFFLINE=1`.",
    "`parallel`, `kv-unified`": "Beside `url`, they say whether the server's slots share one "
    "context. Without them, the gateway assumes so if it has four slots.",
    "`repeat-last-n`, `dry-penalty-last-n`": "-1 becomes the size of a slot's context, since some "
    "builds refuse it.",
    "`repack`": "It is off for a Q4_K model without experts on a processor with AVX2 and no "
    "AVX-512, from build 12651. That makes long prompts faster and very short ones slower.",
    "`spec-type`": "Without it, the draft's header decides. `draft-mtp`, `draft-eagle3`, "
    "`draft-dspark`, `draft-dflash`, `draft-dflash2` and `draft-lilicorr` also fetch the "
    "repository's draft of that type. With no `draft-` type in it, a draft is not loaded.",
    "`threads`": "Under a CPU quota or an affinity mask, it is the number of whole cores that the "
    "worker may use, since more threads would wait for each other.",
}
"""llama-server's flags that the gateway reads, or for which it has a default of its own."""

SHORTFALLS = {
    "too_large": "Its GPUs could not hold the model even if they were empty. Use a smaller "
    "quantisation or cache type.",
    "neighbours": "Other models held memory on its GPUs. It is loaded again once they free it.",
    "memory_taken": "Its GPUs had too little free memory. End the program that holds it, and "
    "unload the model.",
    "no_gpu": "llama.cpp could not use the GPU. Mend the driver, or install the build that the "
    "warning names.",
}
EVICTIONS = {
    "room": "Another model needed the room.",
    "idle": "The worker's idle time had passed.",
    "unload": "Someone asked for it.",
    "squeezed": "The worker is loaded again with more GPU memory.",
}
EARLY_ENDS = {
    "thought": "the model stopped inside a thought",
    "call": "the model stopped inside a call",
    "empty": "the model said nothing",
    "backtick": "the model stopped after an opening backtick",
    "colon": "the model stopped on a colon, with tools offered",
    "sentence": "the model stopped inside a sentence, under `recover = sentences`",
}
MORE_REPAIRS = {
    "bare_call": "a call in bare JSON was taken as a call",
    "control_token": "a stray control token was left out of the reply",
    "invalid_arguments": "arguments that break the schema of a tool that is not `strict` were "
    "passed on",
    "left_out": "a hosted tool or a field was left out",
    "lone_surrogate": "half of a UTF-16 surrogate pair became U+FFFD",
    "mention": "the model only mentioned a call's marker, so the grammar was lifted there",
    "missing_opener": "a call with no opening marker was taken as a call",
    "redirected_call": "a call that could not be sent was discarded, and the model wrote an "
    "allowed call or an answer in its place",
    "spelled_end": "the turn was ended where the model wrote its end marker as text",
    "thinking_budget": "a thought was ended at its budget",
    "tool_namespace": "a made-up prefix was taken off a tool's name",
    "unclosed_value": "an argument had no closing tag",
    "unended_thought": "a thought that the model left open was closed",
    "unknown_tool": "a call of a tool that was not offered was left out",
}
"""Those for which `why` has no sentence."""
