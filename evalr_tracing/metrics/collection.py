"""A named set of metrics whose questions share one judge request."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._model.errors import RECOMMENDED_JUDGE, ConfigError, EvaluationError
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.span_rules import SpanRule, When
from evalr_tracing.metrics.base import JudgedMetric
from evalr_tracing.metrics.custom import to_metric


class MetricCollection:
    """Metrics that run together on a span, a trace or, if they are multi-turn, a thread.

    `sample_rate` and `judge` override the global settings, and `budget` applies in addition to
    the global one. `when` attaches the collection to spans by rule. `after_idle` judges a thread
    once it has been idle for that long. `separate_requests` asks the judge once for each metric.
    """

    def __init__(
        self,
        name: str,
        metrics: Iterable[object],
        *,
        sample_rate: float | None = None,
        budget: BudgetLimits | None = None,
        judge: Judge | str | None = None,
        when: When | None = None,
        after_idle: timedelta | float | None = None,
        separate_requests: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A collection's first argument is its name, not {name!r}.")
        self.name = name
        if isinstance(metrics, str) or not isinstance(metrics, Iterable):
            raise self._build_config_error("metrics must be a list, such as [Faithfulness()].")
        self.metrics = tuple(map(to_metric, metrics))
        self.metric_names = tuple(metric.name for metric in self.metrics)
        self.multi_turn = any(metric.multi_turn for metric in self.metrics)
        self.sample_rate = sample_rate
        self.budget = budget
        self.judge = judge
        self.rule = None if when is None else SpanRule(when)
        self.after_idle = (
            after_idle.total_seconds() if isinstance(after_idle, timedelta) else after_idle
        )
        self.separate_requests = separate_requests
        self._validate_metrics()
        self._validate_options()

    def __repr__(self) -> str:
        return f"MetricCollection({self.name!r}, {list(self.metric_names)})"

    def _build_config_error(self, cause: str) -> ConfigError:
        return ConfigError(f"Collection {self.name!r}: {cause}")

    def _validate_metrics(self) -> None:
        if not self.metrics:
            raise self._build_config_error("metrics must contain at least one metric.")
        if self.multi_turn and (single_turn := [m.name for m in self.metrics if not m.multi_turn]):
            raise self._build_config_error(
                f"it mixes multi-turn metrics with single-turn ones ({', '.join(single_turn)}). "
                "Put them in two collections."
            )
        name_counts = Counter(name for m in self.metrics for name in {m.name, *m.score_names})
        if duplicates := [name for name, count in name_counts.items() if count > 1]:
            raise self._build_config_error(
                f"two scores are named {duplicates[0]!r}. "
                "Give one another name=, or put them in two collections."
            )

    def _validate_options(self) -> None:
        rate, idle = self.sample_rate, self.after_idle
        if rate is not None and not (isinstance(rate, int | float) and 0 <= rate <= 1):
            raise self._build_config_error(f"sample_rate must be from 0 to 1, not {rate!r}.")
        if self.budget is not None and not isinstance(self.budget, BudgetLimits):
            raise self._build_config_error("budget must be a Budget, such as Budget(max_cost=5.0).")
        if idle is not None and not (isinstance(idle, int | float) and idle > 0):
            raise self._build_config_error(
                f"after_idle must be a positive timedelta or seconds, not {idle!r}."
            )
        if idle is not None and not self.multi_turn:
            raise self._build_config_error(
                "after_idle judges conversations, so it needs multi-turn metrics."
            )
        if self.rule and self.multi_turn:
            raise self._build_config_error(
                "when= selects spans. To judge conversations, use after_idle=."
            )


def require_judge(metric: JudgedMetric, judge: Judge) -> None:
    if not all(map(judge.can_answer, metric.rubrics)):
        raise EvaluationError(
            f"The judge {judge.name!r} cannot answer {metric.name}. "
            f'Name one that can, such as judge="{RECOMMENDED_JUDGE}".'
        )
