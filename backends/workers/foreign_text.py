"""llama-server's /completion and /infill, asked of a server that has OpenAI's /completions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from backends.errors import GAVE_UP, WorkerLost, WorkerRefused
from backends.workers.connection import Json

TEXT_ROUTES = ("/completion", "/infill")
_RENAMED = {"n_predict": "max_tokens", "input_suffix": "suffix"}
_STOP_TYPES = {"length": "limit", "model_length": "limit", "content_filter": "content_filter"}


def text_body(body: Json) -> Json:
    if body.get("n_probs") or body.get("input_extra"):
        message = "On a plain prompt, only llama-server takes `logprobs` or `input_extra`."
        raise WorkerRefused(400, {"message": message})
    renamed = {_RENAMED.get(name, name): value for name, value in body.items()}
    if prefix := renamed.pop("input_prefix", None):
        renamed["prompt"] = f"{prefix}{body.get('prompt') or ''}"
    return renamed | {"stream_options": {"include_usage": True}}


async def text_chunks(
    reads: AsyncGenerator[list[bytes], None],
) -> AsyncGenerator[list[bytes], None]:
    """The usage may come after the finish, so the last chunk waits for the stream's end."""
    reason, usage = None, Json()
    async with aclosing(reads):
        async for payloads in reads:
            chunks: list[Json] = []
            for chunk in map(_decoded, payloads):
                usage = chunk.get("usage") or usage
                if error := chunk.get("error"):
                    raise WorkerRefused(
                        500, error if isinstance(error, dict) else {"message": error}
                    )
                for choice in chunk.get("choices") or ():
                    reason = choice.get("finish_reason") or reason
                    chunks.append({"content": choice.get("text") or "", "stop": False})
            yield list(map(msgspec.json.encode, chunks))
    if reason and reason not in GAVE_UP:
        last = {
            "content": "",
            "stop": True,
            "stop_type": _STOP_TYPES.get(reason, "eos"),
            "tokens_evaluated": usage.get("prompt_tokens", 0),
            "tokens_predicted": usage.get("completion_tokens", 0),
        }
        yield [msgspec.json.encode(last)]


def _decoded(payload: bytes) -> Json:
    try:
        return msgspec.json.decode(payload, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError) as fault:
        raise WorkerLost("its answer is not JSON") from fault
