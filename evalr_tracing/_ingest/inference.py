"""Infer the test case of another library's span, on which the application set none."""

from typing import Any, NamedTuple

from evalr_tracing._ingest.content import SpanContent, TruncatedContentError
from evalr_tracing._ingest.frameworks import (
    describe_content_setting,
    is_event_repr,
    remove_agent_transcripts,
)
from evalr_tracing._ingest.history import extract_history
from evalr_tracing._ingest.messages import extract_text, get_latest_exchange
from evalr_tracing._model.errors import IncompleteSpanError, SanitizedError
from evalr_tracing._model.media import OMITTED_MEDIA
from evalr_tracing._model.records import Fields

# Where a state that has no messages keeps the question and the answer.
_QUESTION_KEYS = ("input", "question", "query", "prompt", "task", "messages")
_ANSWER_KEYS = ("output", "answer", "response", "result", "generation", "final_output")
_PENDING_CALL = (
    "The span ended with a tool call, not with an answer. The span that answers is judged."
)


class _Text(NamedTuple):
    """A question or an answer, and where it was found."""

    value: Any  # text, or a structure that is judged as JSON
    media_count: int = 0
    messages: object = None


def infer_case(
    content: SpanContent,
    first_call: SpanContent | None,
    last_call: SpanContent | None,
    *,
    has_failed: bool,
    include_history: bool,
) -> Fields:
    """The span's input, output and history. `complete_case` adds the evidence later.

    `first_call` and `last_call` are the first and last model call below the span. Raises
    `SanitizedError` if there is nothing to judge.
    """
    span_input, output = _read_request(content), None if has_failed else content.read_output()
    if content.kind in ("retriever", "tool"):
        field = "actual_output" if content.kind == "tool" else "retrieval_context"
        if span_input is None and output is None:
            raise _build_missing_content_error(content, None, None)
        return {k: v for k, v in (("input", span_input), (field, output)) if v is not None}
    question = _find_question(span_input, first_call)
    if has_failed:
        return {"input": question.value} if question else {}
    if "final_result" in content.attributes and output is not None:  # Pydantic AI's, of any type
        answer: _Text | None = _Text(output)
    else:
        answer = _find_answer(None if is_event_repr(output, content.scope) else output, last_call)
    if not (question and answer):
        raise _build_missing_content_error(last_call or content, question, answer)
    case = {"input": question.value, "actual_output": answer.value}
    if include_history and (history := _find_history(question, first_call)):
        case["history"] = history
    if media_count := question.media_count + answer.media_count:
        case["metadata"] = {OMITTED_MEDIA: media_count}
    return case


def _find_history(question: _Text, first_call: SpanContent | None) -> list[Fields]:
    """An agent with a memory receives only the question, but shows its model the conversation."""
    if (history := extract_history(question.messages)) or not first_call:
        return history
    try:
        prompt = _find_question(_read_request(first_call), None)
    except TruncatedContentError:
        return []
    return extract_history(prompt.messages) if prompt and prompt.value == question.value else []


def _read_request(call: SpanContent) -> object:
    return remove_agent_transcripts(call.read_input(), call.scope)


def _find_question(request: Any, first_call: SpanContent | None) -> _Text | None:
    exchange = get_latest_exchange(request)
    if exchange and (message := exchange[0]).role == "user":
        # A graph's state may also hold the question outside its messages.
        is_state = isinstance(request, dict) and message.text
        text = extract_text("user", request).text if is_state else message.text
        return _Text(text, message.media_count, request) if text else None
    if (state_text := _get_state_text(request, _QUESTION_KEYS)) is not None:
        return _Text(state_text)
    if first_call and (question := _find_question(_read_request(first_call), None)):
        return question
    if not exchange:
        return None if request is None else _Text(request)
    # A prompt template may put the whole request in the system message.
    prompts = (m.text for m in exchange if m.role in ("system", "developer") and m.text)
    return next(map(_Text, prompts), None)


def _find_answer(output: Any, last_call: SpanContent | None) -> _Text | None:
    if isinstance(output, dict) and (structured := output.get("structured_response")) is not None:
        return _Text(structured)
    exchange = get_latest_exchange(output)
    if exchange and (message := exchange[-1]).role == "assistant":
        if message.has_pending_calls:
            raise IncompleteSpanError(_PENDING_CALL)
        is_state = isinstance(output, dict) and "messages" in output and message.text
        text = extract_text("assistant", output).text if is_state else message.text
        return _Text(text.rstrip("\n"), message.media_count) if text else None
    if (state_text := _get_state_text(output, _ANSWER_KEYS)) is not None:
        return _Text(state_text.rstrip("\n"))
    if exchange and exchange[-1].role == "tool":  # a tool that answers the user directly
        return _Text(exchange[-1].text) if exchange[-1].text else None
    if last_call and (answer := _find_answer(last_call.read_output(), None)):
        return answer
    return None if exchange or output is None else _Text(output)


def _get_state_text(value: object, keys: tuple[str, ...]) -> Any:
    """`value` if it is text, else the first text that a state has under one of `keys`."""
    if isinstance(value, dict):
        return next((value[key] for key in keys if isinstance(value.get(key), str)), None)
    return value if isinstance(value, str) else None


def _build_missing_content_error(
    content: SpanContent, question: object, answer: object
) -> SanitizedError:
    setting = describe_content_setting(content.scope)
    if question is None and answer is None:
        return SanitizedError(f"The span has no input and no output to judge. {setting}")
    side = "input" if question is None else "output"
    return SanitizedError(
        f"The span's {side} holds no text: it was empty, only media, or hidden. "
        f"If hidden: {setting}"
    )
