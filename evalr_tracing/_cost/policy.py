"""The one rule for whether a judge, an evaluator or a metric costs money."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.errors import ConfigError
lazy from evalr_tracing._cost.pricing import Price


@dataclass(frozen=True, slots=True)
class CostPolicy:
    """How calls are charged to budgets.

    A `self_metered` callee wraps each paid attempt in `reserve_cost`. For `declared`, the caller
    reserves `max_cost` dollars, where None is an unknown amount.
    """

    kind: Literal["free", "self_metered", "declared"]
    max_cost: float | None = None
    unpriced_models: tuple[str, ...] = ()  # a budget with `max_cost` rejects these at set-up

    @property
    def is_paid(self) -> bool:
        return self.kind != "free"

    @property
    def can_spend(self) -> bool:
        """False also for a metered callee with a price of zero, such as a self-hosted model."""
        return self.is_paid and self.max_cost != 0


FREE = CostPolicy("free")


def build_model_policy(model: str, price: Price | None) -> CostPolicy:
    if price is None:
        return CostPolicy("self_metered", unpriced_models=(model,))
    return CostPolicy("self_metered", None if price.compute_max_cost(1, 1) else 0)


def get_cost_policy(callee: object) -> CostPolicy:
    """A user's judge is paid if it has a `max_cost` attribute. A user's evaluator always is."""
    if hasattr(callee, "max_cost"):
        return CostPolicy("declared", callee.max_cost)
    if policy := getattr(callee, "cost_policy", None):
        return policy  # type: ignore[no-any-return]
    return CostPolicy("declared") if hasattr(callee, "verdict_type") else FREE


def combine_cost_policies(*callees: object) -> CostPolicy:
    """The policy of a wrapper that calls `callees` through `ask_judge` or `run_evaluator`."""
    policies = [policy for policy in map(get_cost_policy, callees) if policy.is_paid]
    unpriced_models = tuple(model for policy in policies for model in policy.unpriced_models)
    max_cost = None if any(policy.can_spend for policy in policies) else 0
    return CostPolicy("self_metered", max_cost, unpriced_models) if policies else FREE


def require_prices(budgets: Iterable[BudgetLimits], callees: Iterable[object]) -> None:
    """Raise if a budget has a cost limit that it cannot enforce on one of `callees`."""
    for budget in budgets:
        if budget.max_cost is None:
            continue
        if models := combine_cost_policies(*callees).unpriced_models:
            raise ConfigError(
                f"The budget {budget.name!r} has max_cost, but the price of {models[0]!r} is "
                "unknown. Give its judge price=(dollars per million tokens in, out), or use "
                "max_evaluations."
            )
