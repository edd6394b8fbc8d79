"""A request's record in plain sentences: where its time went, and what to change."""

from collections.abc import Iterator

from gateway.observe.misses.causes import OWN_CACHE, CacheMiss, Cause
from gateway.observe.records import INTERRUPTED, Figures, Running

NOTICEABLE_SECONDS = 0.05
WORTH_ADVICE_SECONDS = 2
CAUSES: dict[Cause, tuple[str, str]] = {
    "system_changed": (
        "the system prompt changed",
        "Move what varies, such as the time, from the system prompt to the last message.",
    ),
    "tools_changed": (
        "the tools changed",
        "Send the same tools in the same order on every turn, and narrow them with `tool_choice`.",
    ),
    "history_changed": (
        "the message at index {message_index} changed",
        "Have the client only add messages, and leave the earlier ones as they were.",
    ),
    "thoughts_dropped": (
        "the chat template left out earlier thoughts once the user spoke",
        "Set `reasoning-preserve = true` in the preset, if the template can keep them.",
    ),
    "evicted": (
        "its state was evicted",
        "Raise --slot-cache-mib or the preset's `cache-ram`, or keep the model loaded with `pin`.",
    ),
    "not_restorable": (
        "its state could not be restored",
        "Keep the model loaded with `pin`, and see whether `doctor` warns about it.",
    ),
}
REPAIRS = {
    "argument_type": "an argument was given the type that its schema asks for",
    "attachment": "an attachment that the model cannot take was replaced by a note",
    "call_in_thought": "a call that was written inside a thought was taken as a call",
    "call_loop": "the model was stopped in a loop of equal calls",
    "call_not_allowed": "a call of a tool that was not allowed was left out",
    "cut_call": "a call that the token limit cut short was left out",
    "extra_call": "a second call was left out, since the client allows only one",
    "history": "the history was changed to fit the chat template",
    "loop": "the model was stopped in a loop of repeated text",
    "malformed_call": "a call was malformed",
    "marker": "control tokens in the client's text were masked",
    "schema_not_shown": "the schema was too large to show to the model, and was only enforced",
    "side_request": "thinking was turned off, since the agent asked only for a title or the like",
    "stray_marker": "a stray marker was taken out of the reply",
    "summary_shortened": "long texts lost their middle, so that they fit for a summary",
    "thought_loop": "a thought was ended because it was in a loop",
    "tool_fields": "parameters that the template hides were added to their tool's description",
    "tools_described": "the template has no place for tools, so they went into the system prompt",
    "tools_not_shown": "under `dialect = worker`, this template shows the model no tools",
    "unclosed_call": "a call that the model left open was closed",
    "unread_call": "the reply looks like a call that could not be read, so run `probe`",
}
RECOVERIES = {
    "cache_full": "the worker's shared cache ran full, and the turn went on alone",
    "continued": "the worker was lost, and another one finished the answer",
    "fallback": "the request went to a fallback",
    "retry": "the worker was lost, and the request was sent again",
}
ADVICE = {
    "invalid_api_key": "Give the client one of the gateway's keys.",
    "model_load_failed": "`logs` has the worker's last lines, and `doctor` checks the machine.",
    "schema_violation": "Describe the rule that was broken in the schema, or try a stronger model.",
    "worker_lost": "`logs` has the worker's last lines.",
}
NO_LOAD = "`load-on-startup` and `pin` in the preset would keep the model ready."
SHORTER_QUEUE = (
    "More `parallel` slots, more `replicas` or a higher --models-max would shorten that."
)
CUT_SHORT = {
    "loading": ("It was still waiting for its model to load.", NO_LOAD),
    "queued": (
        "It was still in the queue, waiting for a slot or for another model to leave.",
        SHORTER_QUEUE,
    ),
    "prompt": ("The model was still reading its prompt, so raise the client's timeout.",),
}
LAST_SEEN = {
    "reading": "Its body was being read and checked, or another gateway was answering it.",
    "loading": "It was waiting for its model to load.",
    "queued": "It was waiting for a slot, or for room for its model.",
    "prompt": "The model was reading its prompt.",
    "reply": "The model was replying.",
}
PHASES = {
    "reading": "Its body is being read and checked, or another gateway is answering it.",
    "loading": "It is waiting for its model to load.",
    "queued": "It is waiting for a slot, or for room for its model.",
    "prompt": "The model is reading its prompt.",
    "reply": "The model is replying, and has written {output_tokens:,} tokens.",
}


def explain_running(request: Running) -> list[str]:
    sentences = [
        f"This request for {request['model']} has run for {_time(request['seconds'])}.",
        PHASES[request["phase"]].format(**request),
    ]
    if request["phase"] == "prompt" and request["prompt_tokens"]:
        sentences.append(
            "{processed_tokens:,} of {prompt_tokens:,} tokens are done.".format(**request)
        )
    if (left := request["seconds_left"]) is not None:
        sentences.append(f"The rest should take about {_time(left)}.")
    return sentences


def explain_ended(request: Figures) -> list[str]:
    parts = (_outcome, _waiting, _working, _placing, _mending)
    return [sentence for part in parts for sentence in part(request)]


def _outcome(request: Figures) -> Iterator[str]:
    model, took = request["model"] or request["asked_model"], _time(request["seconds"])
    subject = f"This request to {request['path']}" + (f" for {model}" if model else "")
    if request["outcome"] == "ok":
        yield f"{subject} was answered in {took}."
    elif request["outcome"] == "cancelled":
        yield f"{subject} was cancelled after {took}."
        yield request["message"] or "The client left, which may be its own timeout."
    elif request["outcome"] == INTERRUPTED:
        yield f"{subject} had run for {took} when the gateway was killed, or its machine stopped."
        yield LAST_SEEN[request["phase"]]
        yield from _tokens_done(request)
    else:
        yield f"{subject} failed with status {request['status']} after {took}."
        yield from filter(None, (request["message"], ADVICE.get(request["error"] or "")))
    if "cancelled" in (request["outcome"], request["error"]):
        yield from CUT_SHORT.get(request["phase"], ())
        yield from _tokens_done(request)
    if cause := request["fallback_cause"]:
        yield f"It asked for {request['asked_model']}, which could not answer: {cause}"
    if request["relayed"]:
        yield "Another gateway of the cluster served it, and has its figures under the same id."


def _tokens_done(request: Figures) -> Iterator[str]:
    if request["phase"] == "prompt" and request["prompt_tokens"]:
        yield "{processed_tokens:,} of {prompt_tokens:,} tokens were done.".format(**request)


def _waiting(request: Figures) -> Iterator[str]:
    load = request["load_seconds"] or 0
    queue = (request["queue_seconds"] or 0) - load
    if queue >= NOTICEABLE_SECONDS:
        yield f"It waited {_time(queue)} in the queue, for a slot or for another model to leave."
    if queue >= WORTH_ADVICE_SECONDS:
        yield SHORTER_QUEUE
    if load:
        yield f"It waited {_time(load)} for the model to load."
    if load >= WORTH_ADVICE_SECONDS:
        yield NO_LOAD


def _working(request: Figures) -> Iterator[str]:
    if not (tokens := request["tokens"]) or request["prompt_seconds"] is None:
        return
    yield (
        f"The prompt took {_time(request['prompt_seconds'])}. It has {tokens.prompt:,} tokens, "
        f"of which {tokens.cached:,} came from the cache."
    )
    if miss := request["cache_miss"]:
        yield from _missed(miss)
    speed = request["tokens_per_second"]
    pace = f", at {speed:.1f} a second" if speed and tokens.output > 1 else ""
    seconds = request["reply_seconds"] or 0
    yield f"The reply took {_time(seconds)} for {tokens.output:,} tokens{pace}."
    if 2 * tokens.reasoning > tokens.output and seconds >= WORTH_ADVICE_SECONDS:
        yield f"{tokens.reasoning:,} of those were thinking, which `reasoning-budget` can limit."
    if request["finish"] == "length" and request["was_repeating"]:
        yield "It was cut short in what looks like a loop, so more tokens are unlikely to help."
    elif request["finish"] == "length" and request["error"] != "loop":
        yield "It was cut short. Raise the client's token limit or the model's `ctx-size`."


def _placing(request: Figures) -> Iterator[str]:
    if warning := request["placement_warning"]:
        yield f"The model did not have what it needs. {warning}"


def _missed(miss: CacheMiss) -> Iterator[str]:
    what, advice = CAUSES[miss["cause"]]
    detail = f": {miss['reason']}" if "reason" in miss else ""
    yield (
        f"{miss['tokens']:,} tokens that an earlier turn already had were processed again, "
        f"because {what.format(**miss)}{detail}."
    )
    yield "Leave that field out, if you can." if miss.get("reason") == OWN_CACHE else advice


def _mending(request: Figures) -> Iterator[str]:
    for kind, count in request["repairs"].items():
        unlisted = f"the gateway mended this: {kind.replace('_', ' ')}"
        what = REPAIRS.get("history" if kind.startswith("history_") else kind, unlisted)
        yield _sentence(what, count)
    for kind, count in request["recoveries"].items():
        yield _sentence(
            RECOVERIES.get(kind, "the model stopped early and was made to go on"), count
        )


def _sentence(what: str, count: int) -> str:
    return what[0].upper() + what[1:] + (f" ({count} times)." if count > 1 else ".")


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
