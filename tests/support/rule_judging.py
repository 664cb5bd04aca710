"""Run one metric with the rule judge, as a collection does."""

import asyncio

from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing.judges import RuleJudge
from evalr_tracing.metrics.collection import MetricCollection


def run_rule_metric(metric, case):
    """Return the metric's result, or its error."""
    collection = MetricCollection("Rules", [metric])
    outcome = asyncio.run(run_collection(collection, case, RuleJudge()))[metric.name]
    return outcome[0] if isinstance(outcome, list) else outcome
