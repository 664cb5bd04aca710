"""These tests run the real models, which are downloaded on the first run."""

import asyncio

import pytest

from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.errors import JudgeUnavailableError
from evalr_tracing.judges import LocalJudge
from evalr_tracing.metrics.collection import MetricCollection


@pytest.fixture
def evaluate_metric():
    """Return the result of one metric on one case, or its error."""

    def run(metric, case, judge=None):
        collection, judge = MetricCollection("Test", [metric]), judge or LocalJudge(threads=1)
        while True:
            outcome = asyncio.run(run_collection(collection, case, judge))[metric.name]
            if not isinstance(outcome, JudgeUnavailableError) or outcome.attempted:
                return outcome[0] if isinstance(outcome, list) else outcome

    return run
