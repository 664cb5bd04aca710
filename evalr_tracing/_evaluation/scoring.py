"""Bind what metrics returned to their subject, as masked scores or failures."""

from functools import lru_cache
from math import isfinite
from typing import Any

from evalr_tracing._evaluation.requests import EvaluationRequest, ResolvedCollection
from evalr_tracing._model.errors import (
    BudgetExceededError,
    EvaluationError,
    JudgeUnavailableError,
    SanitizedError,
    describe_error,
)
from evalr_tracing._model.results import EvaluationFailure, MetricScores
from evalr_tracing._model.scores import (
    NOT_EXPORTED,
    MetricResult,
    Score,
    Subject,
    compute_score_id,
    ns_to_datetime,
)
from evalr_tracing._model.verdicts import Verdict
from evalr_tracing._privacy.labels import normalize_label, to_storable_text
from evalr_tracing._privacy.sanitizing import sanitize_text

_normalize_name = lru_cache(maxsize=1024)(normalize_label)


def build_outcome(
    request: EvaluationRequest,
    name: str,
    outcome: list[MetricResult] | EvaluationError,
    verdict: Verdict[Any] | None,
    note: str,
) -> MetricScores | EvaluationFailure:
    if isinstance(outcome, EvaluationError):
        return build_failure(name, outcome)
    owner = request.target.name
    collection = owner if isinstance(request.target, ResolvedCollection) else None
    try:
        scores = [build_score(request.subject, owner, r, collection, note) for r in outcome]
    except Exception as error:
        return build_failure(name, EvaluationError(f"Its result is not a valid score: {error}"))
    return MetricScores(name, tuple(scores), verdict)


def build_failure(name: str, error: EvaluationError) -> EvaluationFailure:
    is_sanitized = isinstance(error, SanitizedError) or error.status == "skipped"
    reason = (to_storable_text if is_sanitized else sanitize_text)(describe_error(error))
    failure = EvaluationFailure(name, reason, type(error))
    if isinstance(error, BudgetExceededError):
        return failure._replace(exhausted_budget=error.exhausted)
    if isinstance(error, JudgeUnavailableError):
        return failure._replace(retry_after=error.retry_after, attempted=error.attempted)
    return failure


def build_score(
    subject: Subject,
    owner: str,
    result: MetricResult,
    collection: str | None = None,
    note: str = "",
) -> Score:
    value, reason = result.value, sanitize_text(result.reason) if result.reason else ""
    if isinstance(value, float) and not isfinite(value):
        raise ValueError(f"{result.name} is {value}")
    return Score(
        id=compute_score_id(subject, owner, result.name),
        name=_normalize_name(result.name),
        value=sanitize_text(value) if isinstance(value, str) else value,
        data_type=result.data_type,
        passed=result.passed,
        reason=(f"{reason} {note}".strip() if note else reason) or None,
        confidence=result.confidence,
        level=subject.level,
        subject=subject.id,
        collection=collection,
        trace_id=subject.trace_id,
        span_id=subject.span_id,
        session_id=subject.thread_id,
        evaluator=result.evaluator,
        version=result.version,
        timestamp=ns_to_datetime(subject.time),
        environment=subject.environment,
        release=subject.release,
        faults=result.faults,
        source={} if subject.exported else NOT_EXPORTED,
    )
