"""Record an end user's rating of an answer as a score."""

import time
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from math import isfinite
from numbers import Real
from typing import Any

from evalr_tracing._logging import log_internal_error, log_once
from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.records import current_span, normalize_hex_id
from evalr_tracing._model.scores import FEEDBACK_EVALUATOR, Subject
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._runtime import state
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker.commands import RecordFeedback
from evalr_tracing.tracing.context import current_trace_id

_OVERHEAD_BYTES = 1000  # of one command, in addition to its text


def record_feedback(
    name: str,
    value: bool | float | str,
    *,
    trace_id: object = None,
    thread_id: object = None,
    comment: str | None = None,
    user_id: object = None,
) -> None:
    """Store a rating of a trace or a thread, and send it to the sinks. It never waits or raises.

    With neither id, it rates the current trace. Rating again under the same name replaces the
    score. `user_id` is for a subject that is not stored, so that `forget` still finds the comment.
    """
    try:
        runtime = state.get_runtime()
        if not runtime.enabled:
            return
        try:
            if not isinstance(name, str) or not name.strip():
                raise SanitizedError('The first argument is a name, such as "helpful".')
            subject = _build_subject(trace_id, thread_id, user_id)
            text = None if comment is None else str(comment)
            feedback = RecordFeedback(normalize_label(name), _convert_value(value), text, subject)
        except SanitizedError as error:
            reason = f"record_feedback stored nothing. {error}"
            log_once(reason)
            runtime.worker.count_failure(FailureKey(FEEDBACK_EVALUATOR, "error", reason), 1)
            return
        size = _OVERHEAD_BYTES + len(text or "") + len(str(feedback.value))
        if not runtime.worker.submit_command(feedback, 1, size=size):
            runtime.worker.count_dropped(FEEDBACK_EVALUATOR, 1)
    except Exception as error:
        log_internal_error("recording feedback", error)


def _build_subject(trace_id: object, thread_id: object, user_id: object) -> Subject:
    thread, user = (
        None if id in (None, "") else normalize_label(id) for id in (thread_id, user_id)
    )
    now = time.time_ns()
    if thread and not trace_id:
        return Subject("thread", thread, thread, now, thread_id=thread, user_id=user)
    trace = normalize_hex_id(current_trace_id() if trace_id is None else trace_id, "trace")
    if trace is None:
        raise SanitizedError(
            "It needs thread_id=, or trace_id= with the 32 hex digits that current_trace_id() gave."
        )
    subject = Subject("trace", trace, trace, now, trace, thread_id=thread, user_id=user)
    if (span := current_span.get()) and span.trace.trace_id == int(trace, 16):
        subject.thread_id = thread or span.trace.thread_id
        subject.user_id = user or span.trace.user_id
        subject.tags = span.trace.tags
    return subject


def _convert_value(value: Any) -> bool | float | str:
    if isinstance(value, Enum):
        value = value.value
    if getattr(value, "shape", None) == ():  # a numpy scalar
        value = value.item()
    if isinstance(value, bool) or (isinstance(value, str) and value.strip()):
        return value
    if isinstance(value, Real | Decimal):
        with suppress(OverflowError, ValueError):
            if isfinite(value):
                return float(value)
    raise SanitizedError("The value must be a bool, a finite number or text that is not empty.")
