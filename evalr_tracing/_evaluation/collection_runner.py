"""Run the metrics of a collection on one test case."""

import asyncio
from collections.abc import Collection

from evalr_tracing._concurrency.timeout import collect_timeout_errors
from evalr_tracing._evaluation.judge_session import JudgeSession
from evalr_tracing._evaluation.size_limits import SizeLimits
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import (
    EvaluationError,
    InvalidTestCaseError,
    SanitizedError,
    to_evaluation_error,
)
from evalr_tracing._model.questions import Judge, Question
from evalr_tracing._model.records import MAX_STEP_BYTES, MAX_STEPS, OMITTED_EVIDENCE
from evalr_tracing._model.scores import MetricResult
from evalr_tracing.metrics.base import ComputedMetric, JudgedMetric, Metric
from evalr_tracing.metrics.collection import MetricCollection, require_judge

type Outcomes = dict[str, list[MetricResult] | EvaluationError]


async def run_collection(
    collection: MetricCollection,
    case: Case,
    judge: Judge,
    *,
    only: Collection[str] | None = None,
    into: Outcomes | None = None,
) -> Outcomes:
    """Return results or an error for each metric. One metric's failure does not affect another.

    Outcomes are added to `into` as they arrive, so those survive a timeout.
    """
    outcomes: Outcomes = {} if into is None else into
    questions: dict[JudgedMetric, list[Question]] = {}
    computed: list[ComputedMetric] = []
    limits, omitted_fields = SizeLimits(case), _list_omitted_evidence(case)
    for metric in collection.metrics:
        if only is not None and metric.name not in only:
            continue
        try:
            if omitted_fields:
                _require_evidence(metric, omitted_fields)
            _require_fields(metric, case)
            if isinstance(metric, JudgedMetric):
                require_judge(metric, judge)
                questions[metric] = limits.build_questions(metric)
            elif isinstance(metric, ComputedMetric):
                computed.append(metric)
        except Exception as error:
            outcomes[metric.name] = to_evaluation_error(error)
    requests = (
        [{m: q} for m, q in questions.items()] if collection.separate_requests else [questions]
    )
    session = JudgeSession(case, judge, outcomes)
    # Computed metrics go first, so that their reasons exist when the judge finds a leak.
    coroutines = [_run_computed_metric(metric, case, outcomes) for metric in computed]
    coroutines += [session.ask_questions(request) for request in requests if request]
    await (coroutines[0] if len(coroutines) == 1 else asyncio.gather(*coroutines))
    return outcomes


def _list_omitted_evidence(case: Case) -> set[str]:
    parts = (case, *getattr(case, "turns", ()))
    return {field for part in parts for field in (part.metadata or {}).get(OMITTED_EVIDENCE, ())}


def _require_evidence(metric: Metric, omitted_fields: set[str]) -> None:
    rubrics = metric.rubrics if isinstance(metric, JudgedMetric) else ()
    read_fields = {*metric.required_fields, *(f for rubric in rubrics for f in rubric.reads)}
    if fields := sorted(omitted_fields & read_fields):
        raise SanitizedError(
            f"{metric.name} reads {' and '.join(fields)}, but some tool or retriever spans were "
            f"not kept. The limit below one span is {MAX_STEPS:,} of them, and "
            f"{MAX_STEP_BYTES // 10**6} MB of content. Set the field yourself, or judge an "
            "inner span."
        )


def _require_fields(metric: Metric, case: Case) -> None:
    if missing := [field for field in metric.required_fields if getattr(case, field, None) is None]:
        example = ", ".join(f"{field}=..." for field in missing)
        raise InvalidTestCaseError(
            f"{metric.name} needs {' and '.join(missing)}, which the test case lacks. "
            f"Set {type(case).__name__}({example})."
        )
    for field in metric.reference_fields:
        if isinstance(text := getattr(case, field), str) and not text.strip():
            raise InvalidTestCaseError(
                f"{metric.name} has nothing to check against: {field} is empty."
            )


async def _run_computed_metric(metric: ComputedMetric, case: Case, outcomes: Outcomes) -> None:
    try:
        with collect_timeout_errors(outcomes, [metric.name]):
            outcomes[metric.name] = await metric.measure(case)
    except (Exception, SystemExit) as error:  # SystemExit would stop the worker's loop
        outcomes[metric.name] = to_evaluation_error(error)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        outcomes[metric.name] = EvaluationError(
            f"Something that {metric.name} awaited was cancelled."
        )
