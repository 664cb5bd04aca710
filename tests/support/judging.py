"""A small test case, and functions that run questions or metrics on a judge."""

import asyncio

from evalr_tracing._cost.calls import ask_judge
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.parts import split_field
from evalr_tracing._model.questions import Question, Rubric
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.test_case import LLMTestCase

RAG = LLMTestCase(
    input="How long does a refund take?",
    actual_output="Refunds take three days. You also get a free month. Anything else?",
    retrieval_context=["A refund arrives within three days.", "Seats can be added at any time."],
)
_READS = ("input", "actual_output")
ALL_QUESTION_KINDS = [
    Question(Rubric("true", "Is it true?", _READS, fault=False), split_field(RAG, _READS[1])[0]),
    Question(Rubric("mood", "What is its mood?", _READS, "choice", ("Cold", "Warm"))),
    Question(Rubric("help", "How helpful is it?", _READS, "rating", ("poor", "fair", "good"))),
]


async def run_metrics_async(judge, case, metrics):
    """Return each metric's single result, or its error."""
    outcomes = await run_collection(MetricCollection("Test", metrics), case, judge)
    return {
        name: result[0] if isinstance(result, list) else result for name, result in outcomes.items()
    }


def run_metrics(judge, case, metrics):
    return asyncio.run(run_metrics_async(judge, case, metrics))


def ask_questions(judge, case, questions):
    return asyncio.run(ask_judge(judge, case, questions))
