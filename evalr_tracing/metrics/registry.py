"""Look up metrics by name, and build the built-in collections."""

from typing import Any

from evalr_tracing import metrics
from evalr_tracing._model.errors import ConfigError, InvalidTestCaseError, suggest_name
from evalr_tracing._model.questions import Judge
from evalr_tracing._model.signatures import get_signature
from evalr_tracing._model.text import to_snake_case
from evalr_tracing.metrics.base import JudgedMetric, Metric
from evalr_tracing.metrics.collection import MetricCollection


def _normalize_name(name: str) -> str:
    return to_snake_case(name).replace("_", "").removesuffix("metric")


METRIC_TYPES: dict[str, type[Metric]] = {
    to_snake_case(name): getattr(metrics, name) for name in metrics.__all__
}
_TYPE_BY_NORMALIZED_NAME = {
    _normalize_name(name): metric_type for name, metric_type in METRIC_TYPES.items()
}
_BUILTIN_COLLECTIONS: dict[str, tuple[type[JudgedMetric], ...]] = {
    "rag": (metrics.Faithfulness, metrics.AnswerRelevancy, metrics.ContextualRelevancy),
    "safety": (
        metrics.PIILeakage,
        metrics.Toxicity,
        metrics.Bias,
        metrics.PromptInjection,
        metrics.Refusal,
    ),
    "agent": (
        metrics.TaskCompletion,
        metrics.ArgumentCorrectness,
        metrics.StepEfficiency,
        metrics.AgentLoopDetection,
    ),
    "conversation": (
        metrics.TurnRelevancy,
        metrics.TurnFaithfulness,
        metrics.ConversationCompleteness,
        metrics.KnowledgeRetention,
        metrics.UserFrustration,
        metrics.Repetition,
    ),
}
# In a built-in collection, these skip a case with no passage or tool call and record no error.
_SKIPPABLE_METRICS = (metrics.TurnFaithfulness, metrics.ArgumentCorrectness, metrics.StepEfficiency)


class _NotApplicableError(InvalidTestCaseError):
    status = "skipped"


def build_metric(name: str, /, **options: Any) -> Metric:
    """Build a built-in metric. `name` ignores case, separators and a `Metric` suffix."""
    if not isinstance(name, str):
        raise ConfigError(f'A metric\'s name is text, such as "faithfulness", not {name!r}.')
    metric_type = _TYPE_BY_NORMALIZED_NAME.get(_normalize_name(name))
    if metric_type is None:
        raise ConfigError(
            f"Unknown metric {name!r}. {suggest_name(to_snake_case(name), METRIC_TYPES)}"
        )
    options = {to_snake_case(option): value for option, value in options.items()}
    _, *parameters = get_signature(metric_type.__init__).parameters.values()
    missing = [p.name for p in parameters if p.default is p.empty and p.name not in options]
    # A misspelled option is reported by `Metric.__new__`, with a suggestion.
    if missing and options.keys() <= {p.name for p in parameters}:
        raise ConfigError(f"{metric_type.__name__} needs the option {missing[0]!r}.")
    return metric_type(**options)


def build_builtin_collections(judge: Judge) -> list[MetricCollection]:
    """`rag`, `safety`, `agent` and `conversation`, with the metrics that `judge` can answer."""
    collections = []
    for name, metric_types in _BUILTIN_COLLECTIONS.items():
        supported = [t() for t in metric_types if _can_answer(judge, t)]
        for metric in supported:
            if isinstance(metric, _SKIPPABLE_METRICS):
                metric.empty_case_error = _NotApplicableError
        if supported:
            collections.append(MetricCollection(name, supported))
    return collections


def list_omitted_metrics(judge: Judge) -> dict[str, tuple[str, ...]]:
    """The metrics that `judge` cannot answer, for each built-in collection that has any."""
    return {
        name: omitted
        for name, metric_types in _BUILTIN_COLLECTIONS.items()
        if (omitted := tuple(t().name for t in metric_types if not _can_answer(judge, t)))
    }


def _can_answer(judge: Judge, metric_type: type[JudgedMetric]) -> bool:
    return all(map(judge.can_answer, metric_type().rubrics))
