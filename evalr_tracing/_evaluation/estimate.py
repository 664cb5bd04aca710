"""Estimate what a collection would cost on some cases, without sending a request."""

import asyncio
from collections.abc import Sequence

from evalr_tracing._concurrency.loops import get_evaluation_loop
from evalr_tracing._cost.meter import CommitCost, CostMeter
from evalr_tracing._cost.policy import get_cost_policy
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing._evaluation.spending import list_callees
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import BudgetExceededError


def estimate_mean_cost(target: ResolvedCollection, cases: Sequence[Case]) -> float | None:
    """The dollars that one of `cases` would reserve on average, or None if a price is unknown.

    Each paid call reserves its maximum cost before it is made, and is rejected at that point.
    """
    collection, judge = target.collection, target.judge
    if any(metric.cost_policy.unpriced_models for metric in collection.metrics):
        return None
    callees = zip(collection.metric_names, list_callees(target), strict=True)
    paid_names = [name for name, callee in callees if get_cost_policy(callee).is_paid]
    max_costs: list[float | None] = []

    async def reject_reservation(max_cost: float | None) -> CommitCost:
        max_costs.append(max_cost)
        raise BudgetExceededError("This is only an estimate.")

    async def run_cases() -> None:
        with CostMeter(reject_reservation):
            for case in cases if paid_names else ():
                await run_collection(collection, case, judge, only=paid_names)

    asyncio.run_coroutine_threadsafe(run_cases(), get_evaluation_loop()).result()
    return None if None in max_costs else sum(filter(None, max_costs)) / max(len(cases), 1)
