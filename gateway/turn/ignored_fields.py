"""Fields that pass through to a worker, and that only some other server would obey."""

from backends.workers.worker import Worker
from gateway.chat.request import ChatRequest
from gateway.chat.unsupported import asked_for, only_hosted_tool
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace

OF_HOSTED_APIS = ("web_search_options", "context_management", "verbosity", "store")
OF_VLLM = (
    *("min_tokens", "stop_token_ids", "bad_words", "allowed_token_ids", "use_beam_search"),
    *("include_stop_str_in_output", "truncate_prompt_tokens", "prompt_logprobs", "echo"),
    *("chat_template", "documents", "guided_whitespace_pattern"),
)


def report_ignored_fields(request: ChatRequest, worker: Worker, trace: Trace) -> None:
    names = [
        *(() if worker.connection.may_charge else OF_HOSTED_APIS),
        *(() if worker.is_foreign else OF_VLLM),
    ]
    ignored = asked_for(request.fields, names)
    if "web_search_options" in ignored and not request.tools:
        raise only_hosted_tool("web_search_options", "web_search_options")
    for name in ignored:
        left_out(trace, "field", name)
