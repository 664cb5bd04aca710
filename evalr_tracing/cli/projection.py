"""Project the daily spend of collections from a store's recent spending or traffic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from pydantic import ValidationError

from evalr_tracing._evaluation.estimate import estimate_mean_cost
from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing._model.cases import Case, ConversationalTestCase, LLMTestCase
from evalr_tracing._runtime.runtime import DEFAULT_BUDGET_NAME
from evalr_tracing.queries import Filter, History
from evalr_tracing.queries.formatting import format_cost

_DAY = timedelta(days=1)
_MIN_WINDOW = timedelta(hours=1)  # in a shorter one, a single burst would dominate the projection
_SAMPLE_SIZE = 100  # scores of each collection


def describe_daily_spend(history: History, targets: Sequence[ResolvedCollection]) -> str:
    """Use the recorded cost if there is one, and otherwise the maximum cost of recent cases."""
    now, extent = datetime.now(UTC), history.extent()
    start = max(now - _DAY, extent[0]) if extent else now
    for usage in history.spending():
        if usage.budget == DEFAULT_BUDGET_NAME and usage.known_cost:
            window = max(now - max(usage.start, extent[0] if extent else now), _MIN_WINDOW)
            cost = format_cost(usage.known_cost * (_DAY / window), is_partial=usage.unpriced > 0)
            return f"Projected spend: {cost} a day, from the cost of {_format_window(window)}."
    window, total_count, total_cost = max(now - start, _MIN_WINDOW), 0, 0.0
    for target in targets:
        recent = Filter(collection=target.name, since=start)
        if count := max((summary.count for summary in history.summaries(recent)), default=0):
            cases = list(_sample_cases(history, recent, target.collection.multi_turn))
            if not cases or (mean_cost := estimate_mean_cost(target, cases)) is None:
                cause = "a model with no price=" if cases else "no stored case"
                return f"Projected spend: unknown, because {target.name} has {cause}."
            total_count, total_cost = total_count + count, total_cost + count * mean_cost
    if not total_count:
        return "Projected spend: unknown, because they have no score from the last 24 hours."
    return (
        f"Projected spend: up to about {format_cost(total_cost * (_DAY / window))} a day for "
        f"{total_count * (_DAY / window):,.0f} evaluations, from the traffic of "
        f"{_format_window(window)}."
    )


def _sample_cases(history: History, score_filter: Filter, multi_turn: bool) -> Iterator[Case]:
    case_type = ConversationalTestCase if multi_turn else LLMTestCase
    for item in islice(history.judged(score_filter), _SAMPLE_SIZE):
        with suppress(ValidationError):  # the case is not stored
            yield case_type.model_validate(item.case)


def _format_window(window: timedelta) -> str:
    return f"the last {window / timedelta(hours=1):.3g} h"
