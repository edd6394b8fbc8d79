"""Puts calls and their results where a model expects them, whatever its template."""

from itertools import groupby, zip_longest

from gateway.chat.messages import Assistant, TextMessage, ToolResult
from gateway.prompt.history.repairs import History, merged_answers

NO_RESULT = "No result was given."


def pair_calls(history: History) -> tuple[History, list[str]]:
    """The history, and the kinds of repair that it took."""
    joined = _calls_in_one_message(history)
    paired = _results_for_last_calls(_results_in_the_order_of_calls(joined))
    kinds = ["history_calls"] if joined != history else []
    if paired != joined:
        kinds.append("history_results")
    return paired, kinds


def _calls_in_one_message(history: History) -> History:
    """Results follow the message that has their calls, with no other answer between."""
    joined: History = []
    runs = [list(run) for _, run in groupby(history, type)]
    for run, following in zip_longest(runs, runs[1:], fillvalue=History()):
        answered = {result.call_id for result in following if isinstance(result, ToolResult)}
        callers = (at for at, message in enumerate(run) if answered & _call_places(message).keys())
        first = next(callers, len(run))
        joined += [*run[:first], merged_answers(run[first:])] if run[first + 1 :] else run
    return joined


def _call_places(message: TextMessage) -> dict[str, int]:
    calls = message.calls if isinstance(message, Assistant) else []
    return {call.id: place for place, call in enumerate(calls)}


def _results_in_the_order_of_calls(history: History) -> History:
    """Most templates show no ids, so the model pairs a result with its call by position."""
    ordered: History = []
    places: dict[str, int] = {}
    for kind, group in groupby(history, type):
        run = list(group)
        if kind is Assistant:
            places = _call_places(run[-1])
        results = [message for message in run if isinstance(message, ToolResult)]
        results.sort(key=lambda result: places.get(result.call_id, len(places)))
        ordered += results or run
    return ordered


def _results_for_last_calls(history: History) -> History:
    """After a call, a template opens the result, and the model would make that up."""
    match history:
        case [*_, Assistant(calls=calls)]:
            results = (
                ToolResult(NO_RESULT, call_id=call.id, name=call.name, answers_a_call=True)
                for call in calls
            )
            return [*history, *results]
        case _:
            return history
