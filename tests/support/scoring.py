"""Run metrics on one case, without tracing or a worker."""

import asyncio

from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.test_case import ConversationalTestCase, Turn
from evalr_tracing.testing import ScriptedJudge


def run_metrics(metrics, case, judge=None, **options):
    collection = MetricCollection("Test", metrics, **options)
    return asyncio.run(run_collection(collection, case, judge or ScriptedJudge(fail_on=["BAD"])))


def run_metric(metric, case, judge=None):
    [outcome] = run_metrics([metric], case, judge).values()
    if isinstance(outcome, EvaluationError):
        raise outcome
    [result] = outcome
    return result


def build_conversation(*messages, **fields):
    """Turns that alternate, starting with the user's. Each reply has a passage."""
    turns = [
        Turn(role="assistant", content=text, retrieval_context=["A passage."])
        if index % 2
        else Turn(role="user", content=text)
        for index, text in enumerate(messages)
    ]
    return ConversationalTestCase(turns=turns, **fields)
