"""Find the collections whose spending no budget limits."""

from collections.abc import Iterable

from evalr_tracing._cost.policy import get_cost_policy
from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing.metrics.base import JudgedMetric


def list_callees(target: ResolvedCollection) -> list[object]:
    """Return what each metric is charged for: the judge, or else the metric itself."""
    metrics = target.collection.metrics
    return [target.judge if isinstance(metric, JudgedMetric) else metric for metric in metrics]


def find_unlimited_collections(targets: Iterable[ResolvedCollection]) -> list[ResolvedCollection]:
    return [
        target
        for target in targets
        if target.sample_rate > 0
        and not any(budget.has_limit for budget in target.budgets)
        and any(get_cost_policy(callee).can_spend for callee in list_callees(target))
    ]


def describe_unlimited_spending(targets: Iterable[ResolvedCollection]) -> str:
    return (
        "No budget limits the paid judges and evaluators of these collections: "
        f"{', '.join(target.name for target in targets)}. Set budget=Budget(max_cost=...), or "
        "max_evaluations. For a model that costs nothing, give its judge price=(0, 0)."
    )
