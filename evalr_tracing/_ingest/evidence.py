"""The tool calls and passages that an answer was based on, from the spans below it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evalr_tracing._ingest.documents import deduplicate_passages, format_passage, split_documents
from evalr_tracing._ingest.messages import (
    decode_json,
    extract_passages,
    extract_tool_calls,
    get_latest_exchange,
    parse_tool_result,
    to_parameters,
)
from evalr_tracing._model.records import Fields, SpanRecord

# How smolagents and Pydantic AI return the answer. As steps, they would be its own evidence.
_ANSWER_TOOLS = ("final_answer", "final_result")
# Tools that pass control to another agent, in OpenAI Agents, ADK, Strands and LlamaIndex.
_HANDOFF_TOOL = re.compile(r"handoff(?: to .*|_to_agent)?|transfer_to_agent")
# What capture writes in place of content that is too large, or that it cannot read.
_MISSING_CONTENT = re.compile(r"\[cut: |\A<[\w ,]+>\Z")

# Texts, and rows that are serialized only after masking. None if a step's result was not recorded.
type Passages = list[object] | None


class Evidence(NamedTuple):
    steps: list[Fields]  # `ToolCall` fields
    passages: Passages  # None if nothing was retrieved or called
    is_complete: bool  # false if passages are missing, so that a true answer would look invented


def collect_evidence(span: SpanRecord, *, include_observed_tools: bool = True) -> Evidence:
    """The steps and passages of `span`: its descendants', then those in its model's messages."""
    records = sorted(span.descendant_steps or (), key=lambda record: record.started)
    steps = {r: _build_step(r) for r in records if r.is_step and r.name not in _ANSWER_TOOLS}
    results = {record: _read_passages(step) for record, step in steps.items()}
    _remove_repeated_results(steps, results)
    if given := {record: p for record in records if (p := _get_given_passages(record))}:
        results = {r: passages for r, passages in results.items() if r.kind == "tool"} | given
    is_complete = all(r.kind == "tool" or passages is not None for r, passages in results.items())
    sources = [
        passages
        for record, passages in results.items()
        if record in given
        or record.kind == "retriever"
        or ((include_observed_tools or record.is_external) and _is_source(steps[record]))
    ]
    calls = [*steps.values()]
    messages = span.message_evidence or (span.last_model_call or span).message_evidence
    if messages:
        untraced_calls = _select_untraced_calls(messages["client_calls"], calls)
        sources += [_read_passages(call) for call in untraced_calls if _is_source(call)]
        sources += [messages["passages"]] if messages["passages"] else []
        calls += [*untraced_calls, *messages["server_calls"]]
    passages = deduplicate_passages(item for source in sources for item in source or ())
    if not passages and (not sources or None in sources):
        return Evidence(calls, None, is_complete)
    return Evidence(
        calls,
        passages,
        is_complete and not any(_MISSING_CONTENT.search(format_passage(item)) for item in passages),
    )


def extract_message_evidence(request: object, response: object) -> Fields | None:
    """What a model call's messages show of the tools that ran since the last user message."""
    replies = get_latest_exchange(response)
    is_state = replies and replies[0].role == "user"  # which repeats the request
    exchange = replies if is_state else get_latest_exchange(request) + replies
    if not any(message.calls or message.passages for message in exchange):
        return None
    server_messages, client_messages = [], []
    for message in exchange:  # a server tool's result is in the same message as its call
        result_ids = [result.call_id for result in message.results]
        server_calls = [call for call in message.calls if call.id in result_ids]
        client_calls = [call for call in message.calls if call.id not in result_ids]
        server_messages.append(replace(message, calls=server_calls))
        client_messages.append(
            replace(message, calls=[] if message is exchange[-1] else client_calls)
        )
    evidence = {
        "client_calls": extract_tool_calls(client_messages),
        "server_calls": extract_tool_calls(server_messages),
        "passages": [*map(decode_json, extract_passages(server_messages))],
    }
    return evidence if any(evidence.values()) else None


def _build_step(record: SpanRecord) -> Fields:
    output = record.output if record.untruncated_output is None else record.untruncated_output
    error = record.error
    if record.kind == "tool":
        result = parse_tool_result(output)
        output, error = result.output, error or result.error
    return {
        "name": record.name,
        "type": "RETRIEVER" if record.kind == "retriever" else "FUNCTION",
        "input_parameters": to_parameters(record.input),
        "output": output,
        "error": error,
    }


def _is_source(call: Fields) -> bool:
    """Whether the tool's result can be evidence, unlike that of a hand-off."""
    name = call["name"]
    is_transfer = name.startswith("transfer_to_") and not call["input_parameters"]
    return not (is_transfer or _HANDOFF_TOOL.fullmatch(name))


def _read_passages(step: Fields) -> Passages:
    """A failed step is known to have given nothing, so a claim that needs it is unsupported."""
    output = step["output"]
    if step.get("error"):
        return []
    if output is None:
        return None
    items: Sequence[Any] = [output]
    if step.get("type") == "RETRIEVER":
        items = [*split_documents(output)]
        if any(isinstance(item, dict) and item.keys() <= {"id", "score"} for item in items):
            return None
    elif isinstance(output, list) and not any(isinstance(item, int | float) for item in output):
        items = output
    return [item for item in items if item is not None]


def _get_given_passages(record: SpanRecord) -> Passages:
    """The `retrieval_context` that the application set on a span, which replaces retrievers'."""
    given = None if record.is_external else (record.case or {}).get("retrieval_context")
    return [*split_documents(given)] if isinstance(given, list) else None


def _remove_repeated_results(
    steps: dict[SpanRecord, Fields], results: dict[SpanRecord, Passages]
) -> None:
    """Of a step and the retrievers inside it, keep the result of only one level.

    An outer retriever has the final selection. A tool only formats what its retrievers found.
    """
    for outer in [*results]:
        inner = [r for r in outer.descendant_steps or () if r.kind == "retriever" and r in results]
        if not inner or outer not in results:
            continue
        if outer.kind == "tool":
            is_failed = bool(steps[outer]["error"])
            keeps_outer = is_failed or any(results[record] is None for record in inner)
            keeps_outer = keeps_outer and results[outer] is not None
        else:
            keeps_outer = results[outer] is not None
        for record in inner if keeps_outer else [outer]:
            del results[record]
            if outer.kind == "retriever" and outer.is_external and record.is_external:
                del steps[record]  # a framework's layers around one retrieval


def _select_untraced_calls(calls: list[Fields], steps: list[Fields]) -> list[Fields]:
    """The calls without a tool span: those of a bare model client, or of an earlier agent."""
    traced_names = {step["name"] for step in steps if step["type"] != "RETRIEVER"}
    if not traced_names <= {call["name"] for call in calls}:
        return []  # the spans have other names than the calls, so they cannot be matched
    return [call for call in calls if call["name"] not in {*traced_names, *_ANSWER_TOOLS}]
