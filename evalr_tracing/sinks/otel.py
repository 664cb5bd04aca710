"""Emits scores as `gen_ai.evaluation.result` events, for any OpenTelemetry backend."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from time import time_ns

from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context

from evalr_tracing._logging import log_once
from evalr_tracing._model.scores import Score, datetime_to_ns
from evalr_tracing._otel import SCOPE
from evalr_tracing.sinks import fields

try:
    from opentelemetry.logs import LoggerProvider, get_logger_provider
except ModuleNotFoundError:  # before OpenTelemetry 1.46, which Google ADK does not allow yet
    from opentelemetry._logs import LoggerProvider, get_logger_provider

EVALUATION_RESULT = "gen_ai.evaluation.result"


class OtelEventSink:
    """Emits each score through the logs API, with the judged span as its context.

    Events cannot be replaced: a reader keeps the newest one for each `evalr.score.id`.
    `logger_provider` defaults to the global one, even one that is set later.
    """

    def __init__(self, logger_provider: LoggerProvider | None = None) -> None:
        self._provider = logger_provider

    async def record(self, scores: Sequence[Score], /) -> None:
        await asyncio.to_thread(self._emit_events, scores)

    def _emit_events(self, scores: Sequence[Score]) -> None:
        provider = self._provider or get_logger_provider()
        logger = provider.get_logger(SCOPE)
        for score, explanation in zip(scores, _build_explanations(scores), strict=True):
            logger.emit(
                event_name=EVALUATION_RESULT,
                timestamp=datetime_to_ns(score.timestamp) if score.timestamp else time_ns(),
                context=_build_span_context(score),
                attributes=_build_attributes(score, explanation),
            )
        if flush := getattr(provider, "force_flush", None):
            flush()  # a burst would overflow the SDK's queue, which drops what does not fit
        else:
            log_once(
                "OtelEventSink's events are discarded, because no LoggerProvider is set. "
                "Pass one to OtelEventSink, or call set_logger_provider."
            )


def _build_explanations(scores: Sequence[Score]) -> list[str | None]:
    """Use each score's own text or reason, or else the text fields of its verdict."""
    texts = defaultdict(list)
    for score in scores:
        if score.data_type == "TEXT":
            field = score.name.rpartition(".")[2]
            texts[_get_verdict_key(score)].append(f"{field}: {fields.format_explanation(score)}")
    return [
        fields.format_explanation(score)
        or "\n".join(texts.get(_get_verdict_key(score), ()))
        or None
        for score in scores
    ]


def _get_verdict_key(score: Score) -> object:
    type_name = score.name.rpartition(".")[0] or score.name
    return type_name, score.subject, score.span_id, score.collection, score.evaluator


def _build_span_context(score: Score) -> Context:
    """A missing id becomes zero, so that the caller's current span is not used instead."""
    trace_id, span_id = int(score.trace_id or "0", 16), int(score.span_id or "0", 16)
    flags = TraceFlags(TraceFlags.SAMPLED if trace_id else TraceFlags.DEFAULT)
    span = NonRecordingSpan(SpanContext(trace_id, span_id, is_remote=True, trace_flags=flags))
    return set_span_in_context(span, Context())


def _build_attributes(score: Score, explanation: str | None) -> dict[str, str | float | bool]:
    attributes = {
        "gen_ai.evaluation.name": score.name,
        "gen_ai.evaluation.score.value": fields.get_number(score),
        "gen_ai.evaluation.score.label": fields.get_label(score),
        "gen_ai.evaluation.explanation": explanation,
        "gen_ai.conversation.id": score.session_id,
        "session.id": score.session_id,
        "evalr.score.id": score.id,
        "evalr.score.level": score.level,
        "evalr.score.subject": score.subject,
        "evalr.score.passed": score.passed,
        "evalr.collection": score.collection,
        "evalr.evaluator.name": score.evaluator,
        "evalr.evaluator.version": score.version,
        "evalr.confidence": score.confidence,
        **{f"evalr.source.{key}": value for key, value in score.source.items()},
    }
    return fields.sanitize_fields(attributes)
