"""One turn with a weather tool, through the official SDK of each API and with the key `one`.

Each function adds the reply and any result to the history. It returns the reasoning, the text, the
calls and the size of the prompt.
"""

import json

import anthropic
import ollama

from tests.support.cases import TOOLS

WEATHER = TOOLS[0]["function"]


def claude(gateway):
    return anthropic.Anthropic(base_url=gateway.url, api_key="one", max_retries=0)


def chat_turn(gateway, model, history, stream):
    completions, request = (
        gateway.openai("one").chat.completions,
        {"model": model, "messages": history, "tools": TOOLS[:1]},
    )
    if stream:
        with completions.stream(**request, stream_options={"include_usage": True}) as events:
            answer = events.get_final_completion()
    else:
        answer = completions.create(**request)
    message, calls = answer.choices[0].message, answer.choices[0].message.tool_calls or []
    history += [
        message.to_dict(),
        *({"role": "tool", "tool_call_id": call.id, "content": "Mild."} for call in calls),
    ]
    made = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    thought = getattr(message, "reasoning_content", "")
    return thought, message.content or "", made, answer.usage.prompt_tokens


def responses_turn(gateway, model, history, stream):
    responses, request = (
        gateway.openai("one").responses,
        {"model": model, "input": history, "tools": [{"type": "function"} | WEATHER]},
    )
    if stream:
        with responses.stream(**request) as events:
            numbers = [event.sequence_number for event in events]
            answer = events.get_final_response()
        assert numbers == list(range(len(numbers)))
    else:
        answer = responses.create(**request)
    calls = [item for item in answer.output if item.type == "function_call"]
    history += [item.to_dict() for item in answer.output]
    history += [
        {"type": "function_call_output", "call_id": call.call_id, "output": "Mild."}
        for call in calls
    ]
    made = [(call.name, json.loads(call.arguments)) for call in calls]
    thought = "".join(item.content[0].text for item in answer.output if item.type == "reasoning")
    return thought, answer.output_text, made, answer.usage.input_tokens


def messages_turn(gateway, model, history, stream):
    tool = {"name": "weather", "description": "weather", "input_schema": WEATHER["parameters"]}
    request = {"model": model, "messages": history, "tools": [tool], "max_tokens": 500}
    if stream:
        with claude(gateway).messages.stream(**request) as events:
            answer = events.get_final_message()
    else:
        answer = claude(gateway).messages.create(**request)
    thoughts, texts, calls = (
        [block for block in answer.content if block.type == kind]
        for kind in ("thinking", "text", "tool_use")
    )
    assert answer.content == [*thoughts, *texts, *calls] and all(
        each.signature for each in thoughts
    )
    assert answer.stop_reason == ("tool_use" if calls else "end_turn")
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "Mild."} for call in calls
    ]
    history += [
        {"role": "assistant", "content": answer.content},
        {"role": "user", "content": results},
    ]
    size = answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    thought, text = (
        "".join(each.thinking for each in thoughts),
        "".join(each.text for each in texts),
    )
    return thought, text, [(call.name, call.input) for call in calls], size


def ollama_turn(gateway, model, history, stream):
    answer = ollama.Client(gateway.url, headers={"x-api-key": "one"}).chat(
        model, history, tools=TOOLS[:1], stream=stream
    )
    chunks = list(answer) if stream else [answer]
    thought, text = (
        "".join(getattr(chunk.message, key) or "" for chunk in chunks)
        for key in ("thinking", "content")
    )
    calls = [call for chunk in chunks for call in chunk.message.tool_calls or ()]
    history += [{"role": "assistant", "thinking": thought, "content": text, "tool_calls": calls}]
    history += [
        {"role": "tool", "tool_name": call.function.name, "content": "Mild."} for call in calls
    ]
    return (
        thought,
        text,
        [(call.function.name, call.function.arguments) for call in calls],
        chunks[-1].prompt_eval_count,
    )


TURNS = (chat_turn, responses_turn, messages_turn, ollama_turn)
