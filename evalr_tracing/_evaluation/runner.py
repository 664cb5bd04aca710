"""`evaluate`: run one request within its budgets and its timeout, under the span that it judges."""

import asyncio
from typing import Any

from opentelemetry.trace import get_current_span

from evalr_tracing._concurrency.timeout import Timeout
from evalr_tracing._cost.calls import run_evaluator
from evalr_tracing._cost.meter import CommitCost, CostMeter
from evalr_tracing._cost.policy import require_prices
from evalr_tracing._evaluation.collection_runner import Outcomes, run_collection
from evalr_tracing._evaluation.preparation import describe_coverage, prepare_case
from evalr_tracing._evaluation.requests import BudgetAccount, EvaluationRequest, ResolvedEvaluator
from evalr_tracing._evaluation.scoring import build_outcome
from evalr_tracing._model.errors import (
    BudgetExceededError,
    EvaluationError,
    HandedOffError,
    HandOff,
    SanitizedError,
    to_evaluation_error,
)
from evalr_tracing._model.results import EvaluationResult
from evalr_tracing._model.verdicts import Verdict
from evalr_tracing._otel import (
    build_evaluation_context,
    configured_provider,
    otel_context,
    start_evaluation_span,
)
from evalr_tracing._privacy.sanitizing import sanitize_text
from evalr_tracing.metrics.verdicts import convert_verdict


async def evaluate(request: EvaluationRequest, account: BudgetAccount | None) -> EvaluationResult:
    """Return an outcome for each of `request.metric_names`. This never raises."""
    target, subject, timeout = request.target, request.subject, Timeout(request.timeout)
    outcomes: Outcomes = {}
    is_admitted, refund, verdict, note, failure = request.is_admitted, None, None, "", None

    async def reserve(max_cost: float | None) -> CommitCost:
        assert account
        with timeout.pause():  # a wait for the budget does not count towards the timeout
            return await account.reserve(request, max_cost)

    meter = CostMeter(reserve if account else None)
    otel_context.set(
        build_evaluation_context(subject.trace_id, subject.span_id, exported=subject.exported)
    )
    provider = getattr(getattr(target, "evaluator", None), "tracer_provider", None)
    provider_token = provider and configured_provider.set(provider)
    try:
        input: Any = request.input
        if not isinstance(target, ResolvedEvaluator):
            input = prepare_case(request, is_thread=target.collection.multi_turn)
            note = describe_coverage(input)
        if account and not is_admitted:
            refund, is_admitted = await account.admit(request), True
        with start_evaluation_span(f"evaluate {target.name}"), meter, timeout:
            if isinstance(target, ResolvedEvaluator):
                verdict = await _run_evaluator(target, input, outcomes)
            else:
                names = request.metric_names
                await run_collection(
                    target.collection, input, target.judge, only=names, into=outcomes
                )
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        failure = to_evaluation_error(error)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        failure = EvaluationError("The evaluation was cancelled.")  # by something that it awaited
    finally:
        if provider_token:
            configured_provider.reset(provider_token)
    for name in request.metric_names:
        if name not in outcomes:
            outcomes[name] = failure or SanitizedError(
                f"The collection no longer has the metric {name}."
            )
    if refund and all(isinstance(outcome, BudgetExceededError) for outcome in outcomes.values()):
        refund()
    built = [
        build_outcome(request, name, outcomes[name], verdict, note) for name in request.metric_names
    ]
    return EvaluationResult(tuple(built), meter.cost, is_admitted)


async def _run_evaluator(
    target: ResolvedEvaluator, input: object, outcomes: Outcomes
) -> Verdict[Any] | None:
    evaluator, type_names = target.evaluator, target.type_names
    # The application's budget, or DSPy's model, may have changed since the check at set-up.
    require_prices(target.budgets, [evaluator])
    try:
        verdict = await run_evaluator(evaluator, input)
    except HandOff as error:  # this and the next are not errors, so the span must not record them
        get_current_span().set_attribute("evalr.handed_off", True)
        reason = sanitize_text(str(error)) or "it gave no reason."
        outcomes[target.name] = HandedOffError(f"It handed off: {reason}")
    except BudgetExceededError as error:
        outcomes[target.name] = error
    else:
        type_name = type_names.get(type(verdict.value)) or type_names.get(evaluator.verdict_type)
        outcomes[target.name] = convert_verdict(verdict, type_name)
        return verdict
    return None
