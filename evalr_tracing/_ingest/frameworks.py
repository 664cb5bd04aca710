"""Where single libraries depart from the conventions. `scope` is the instrumentation's name."""

import re
from collections.abc import Sequence

from evalr_tracing._ingest.conventions import Attributes, get_span_kind
from evalr_tracing._ingest.messages import decode_json, get_latest_exchange, parse_tool_result
from evalr_tracing._ingest.messages.content import build_result
from evalr_tracing._model.records import Fields

type Events = Sequence[tuple[str, Attributes]]  # the name and attributes of each span event

ANTHROPIC_SCOPE = "com.anthropic.sdk.python"
STRANDS_SCOPE = "strands.telemetry.tracer"
CREWAI_SCOPE = "openinference.instrumentation.crewai"
_OPENAI_AGENTS_SCOPE = "openinference.instrumentation.openai_agents"
_LLAMA_INDEX_SCOPE = "openinference.instrumentation.llama_index"
_ADK_SCOPES = ("gcp.vertex.agent", "openinference.instrumentation.google_adk")
# These have one span for each agent that takes part in a run, and the spans' parent is the run.
HAND_OFF_SCOPES = (_OPENAI_AGENTS_SCOPE, *_ADK_SCOPES)

_CONTENT_SETTINGS = {
    "pydantic-ai": "Set InstrumentationSettings(include_content=True).",
    "openinference": "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the "
    "other OPENINFERENCE_HIDE_* variables.",
    ANTHROPIC_SCOPE: "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content, or pass "
    'open_telemetry={"traces": {"content_mode": "content"}} to the client.',
    STRANDS_SCOPE: "Remove gen_ai_unredacted_attributes= from OTEL_SEMCONV_STABILITY_OPT_IN.",
    "opentelemetry.instrumentation.anthropic": "Unset TRACELOOP_TRACE_CONTENT.",
    "opentelemetry.instrumentation.openai.v1": "Unset TRACELOOP_TRACE_CONTENT.",
    "": "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY.",
}
# The names of LangChain's and LlamaIndex's spans around a call of Anthropic's client.
_ANTHROPIC_WRAPPER_NAMES = ("ChatAnthropic", "Anthropic.")
_EVENT_REPR = re.compile(r"[A-Z]\w*\((?:\w+=|\)$)")
_CALL_KEYS = frozenset(("args", "kwargs", "sanitize_inputs_outputs"))
_ROLE_BY_EVENT = {f"gen_ai.{role}.message": role for role in ("user", "assistant", "tool")}


def describe_content_setting(scope: str) -> str:
    """The sentence that says how to make this instrumentation record content."""
    return next(text for prefix, text in _CONTENT_SETTINGS.items() if scope.startswith(prefix))


def classify_span(name: str, scope: str, attributes: Attributes) -> str:
    """The span's kind, which is not always the one that its attributes declare."""
    kind = get_span_kind(attributes)
    if scope == _LLAMA_INDEX_SCOPE and "._" in name and kind != "chain":
        return "span"  # a private method, which repeats the public one
    if scope == _OPENAI_AGENTS_SCOPE and kind == "agent" and "agent.name" not in attributes:
        return "chain"  # the SDK's trace, which may hold several runs
    return kind


def is_anthropic_wrapper(name: str, scope: str) -> bool:
    """Whether the span is another library's for a call that Anthropic's client also traces."""
    return scope.endswith(".anthropic") or name.startswith(_ANTHROPIC_WRAPPER_NAMES)


def convert_strands_events(events: Events, kind: str) -> Fields:
    """The content attributes that are equivalent to Strands' span events, in either format."""
    attributes: Fields = {}
    messages = []
    for name, fields in events:
        if name == "gen_ai.choice":
            attributes["output.value"] = fields.get("message")
        elif name not in _ROLE_BY_EVENT:
            attributes |= fields
        elif kind == "tool":
            attributes["input.value"] = fields.get("content")
        else:
            messages.append({"role": _ROLE_BY_EVENT[name], "content": fields.get("content")})
    if messages:
        attributes["input.value"] = [
            message | {"content": decode_json(message["content"])} for message in messages
        ]
    if kind == "llm" and isinstance(blocks := decode_json(attributes.get("output.value")), list):
        attributes["output.value"] = [{"role": "assistant", "content": blocks}]
    return attributes


def parse_crewai_result(result: object) -> tuple[object, object] | None:
    """The task description and the answer in the result of a CrewAI task, crew or agent."""
    match result:
        case {"raw": answer, "description": description}:
            return description, answer
        case {"raw": answer, "tasks_output": [{"description": description}, *_]}:
            return description, answer
        case {"raw": answer}:
            return None, answer
    return None


def unwrap_tool_output(output: object, tool_name: object) -> object:
    """What the tool returned, without its envelope. A failure keeps the envelope that flags it."""
    result = parse_tool_result(output)
    match result.output:
        case _ if result.error:
            return output
        case {"name": str(name), "response": response} if name == tool_name:  # Google ADK
            return response
        case [dict(), *_] as blocks:  # Anthropic and Strands record bare content blocks
            return decode_json(build_result(None, blocks).output)
    return decode_json(result.output)


def unwrap_tool_arguments(arguments: object) -> object:
    """smolagents and LlamaIndex record the `args` and `kwargs` of the Python call."""
    match arguments:
        case {"kwargs": dict(kwargs), **others} if others.keys() <= _CALL_KEYS:
            return ({"args": others["args"]} if others.get("args") else {}) | kwargs
    return arguments


def is_event_repr(output: object, scope: str) -> bool:
    """A LlamaIndex workflow's output is only a shortened `repr` of its last event."""
    return (
        scope == _LLAMA_INDEX_SCOPE and isinstance(output, str) and bool(_EVENT_REPR.match(output))
    )


def remove_agent_transcripts(request: object, scope: str) -> object:
    """Google ADK shows an agent the other agents' messages as if the user had written them."""
    messages = request.get("contents") if isinstance(request, dict) else request
    if scope not in _ADK_SCOPES or not isinstance(messages, list):
        return request
    return [
        item
        for item in messages
        if not any(m.text.startswith("For context:") for m in get_latest_exchange([item]))
    ]
