"""Call a judge or an evaluator, charge the call to the budgets, and validate its reply."""

from collections.abc import Callable, Sequence
from typing import Any

from evalr_tracing._concurrency.user_code import call_user_function
from evalr_tracing._cost.meter import CostMeter, reserve_cost
from evalr_tracing._cost.policy import get_cost_policy
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError, to_evaluation_error
from evalr_tracing._model.questions import Answer, Judge, Question, Rubric
from evalr_tracing._model.verdicts import Evaluator, Verdict


async def ask_judge(
    judge: Judge, case: Case, questions: Sequence[Question]
) -> Sequence[Answer | EvaluationError]:
    """Return exactly one valid answer or error for each question, whatever `judge` does."""
    if not questions:
        return []
    try:
        replies = await _call_metered(judge, judge.answer, case, questions)
        if len(replies) != len(questions):
            raise EvaluationError(
                f"{judge.name} gave {len(replies)} answers to {len(questions)} questions."
            )
    except Exception as error:
        return [to_evaluation_error(error)] * len(questions)
    return [_validate_reply(reply, q.rubric) for reply, q in zip(replies, questions, strict=True)]


async def run_evaluator(evaluator: Evaluator, input: object) -> Verdict[Any]:
    verdict = await _call_metered(evaluator, evaluator.evaluate, input)
    if not isinstance(verdict, Verdict):
        raise EvaluationError(f"{evaluator.name} returned {type(verdict).__name__}, not a Verdict.")
    return verdict


async def _call_metered(callee: object, method: Callable[..., Any], *args: object) -> Any:
    policy = get_cost_policy(callee)
    if policy.kind != "declared":
        return await call_user_function(method, *args)
    async with reserve_cost(policy.max_cost) as reservation:
        # It may call a built-in judge, which must not wait for this very reservation.
        with CostMeter(is_isolated=True) as meter:
            try:
                result = await call_user_function(method, *args)
            finally:
                reservation.cost = meter.cost or reservation.cost
        if (reported_cost := _get_reported_cost(result)) is not None:
            reservation.cost = max(reported_cost, meter.cost or 0)
        return result


def _get_reported_cost(result: object) -> float | None:
    replies = result if isinstance(result, Sequence) else [result]
    costs = [r.cost for r in replies if isinstance(r, Answer | Verdict) and r.cost is not None]
    return sum(costs) if costs else None


def _validate_reply(reply: object, rubric: Rubric) -> Answer | EvaluationError:
    if isinstance(reply, EvaluationError):
        return reply
    if isinstance(reply, Answer) and (reply.probability is None or 0 <= reply.probability <= 1):
        match rubric.kind, reply.value:
            case "yes_no", bool():
                return reply
            case "choice", option if option in rubric.options:
                return reply
            case "rating", int() | float() as level if 0 <= level <= len(rubric.options) - 1:
                return reply
    return EvaluationError(f"The judge's answer to {rubric.name!r} is outside the allowed values.")
