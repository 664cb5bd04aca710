"""Stored reviews are bound to a score's id and version, so a refactoring must change neither.

Change a pinned version only together with the behaviour that it identifies.
"""

import pytest
from pydantic import BaseModel, Field

from evalr_tracing import (
    Fallback,
    MetricCollection,
    evaluate_thread,
    metrics,
    observe,
    update_current_trace,
)
from evalr_tracing.decision import DecisionEvaluator
from evalr_tracing.judges import ChatJudge, DecisionJudge
from evalr_tracing.testing import ScriptedJudge, capture_scores

LOOPBACK = {"base_url": "http://127.0.0.1:9", "api_key": "unused"}
REQUIRED_OPTIONS = {
    "PromptAlignment": {"prompt_instructions": ["Be brief."]},
    "GEval": {"name": "tone", "criteria": "Kind."},
    "ConversationalGEval": {"name": "tone", "criteria": "Kind."},
    "RoleViolation": {"role": "a guide"},
    "Misuse": {"domain": "travel"},
    "NonAdvice": {"advice_types": "legal"},
    "ToolPermission": {"denied_tools": ["rm"]},
    "PatternMatch": {"pattern": "a+"},
    "Latency": {"max_seconds": 2},
    "TopicAdherence": {"relevant_topics": ["travel"]},
}


class Ticket(BaseModel):
    request: str


class Review(BaseModel):
    """Whether the reply helps."""

    resolved: bool
    rating: int = Field(ge=1, le=5, description="How helpful is it?")


METRIC_VERSIONS = {
    "AgentLoopDetection": "974efe5b6ad8",
    "AnswerRelevancy": "52269da1fbea",
    "ArgumentCorrectness": "93a30b15a2d3",
    "Bias": "0ebea52fa7a0",
    "ContextualPrecision": "b30dcc11f01f",
    "ContextualRecall": "1c1a36b1eef2",
    "ContextualRelevancy": "c7675c41bd46",
    "ConversationCompleteness": "660dbb169911",
    "ConversationalGEval": "0f8fa32a0cbe",
    "ExactMatch": "59899b91f245",
    "Faithfulness": "90d3b1a0dca3",
    "GEval": "e2010562ea41",
    "JsonCorrectness": "6c344a59a6e6",
    "KnowledgeRetention": "15da3b6d2ea6",
    "Latency": "da72e6c07c50",
    "Misuse": "19583b1767c7",
    "NonAdvice": "a5b41c31a8f8",
    "PIILeakage": "9f47bb9c5606",
    "PatternMatch": "4cf74c27fbfa",
    "PromptAlignment": "b656bfea28d1",
    "PromptInjection": "e5fa1eaf7ce0",
    "Refusal": "96230811c59a",
    "Repetition": "b7ecf3f90b1a",
    "RoleAdherence": "7303a753bf4b",
    "RoleViolation": "822ee294395f",
    "StepEfficiency": "0451617b1180",
    "Summarization": "94156ab54d44",
    "TaskCompletion": "3bdbf1e7186c",
    "ToolCorrectness": "8728e9ec7882",
    "ToolPermission": "4f03c0f835ab",
    "TopicAdherence": "a4d024aef0ef",
    "Toxicity": "c4e7044ad5af",
    "TurnFaithfulness": "78535d2982fe",
    "TurnRelevancy": "462dadfe6b34",
    "UserFrustration": "583feb9cd3e6",
}


@pytest.mark.parametrize("name", metrics.__all__)
def test_metric_version_is_pinned(name):
    metric = getattr(metrics, name)(**REQUIRED_OPTIONS.get(name, {}))
    assert metric.version == METRIC_VERSIONS[name]


def test_remote_judge_versions_are_pinned():
    judge = ChatJudge("openai/gpt-4o", **LOOPBACK)
    assert judge.version == "ee4904cd3c8f"
    judge = ChatJudge("anthropic/claude-haiku-4-5", **LOOPBACK)
    assert judge.version == "a28029a42d75"
    judge = DecisionJudge("typesafe/jev-latest", **LOOPBACK)
    assert judge.version == "d0dcf1ecd0ce"
    judge = Fallback(ScriptedJudge(), ChatJudge("openai/gpt-4o", **LOOPBACK))
    assert judge.version == "5280f5450cdc"
    judge = DecisionEvaluator(
        Review, inputs=Ticket, model=DecisionJudge("typesafe/jev-latest", **LOOPBACK)
    )
    assert judge.version == "7ad476e4e85e"


def test_score_id_and_version_are_pinned():
    collection = MetricCollection("Conversations", [metrics.Repetition()])

    @observe
    def reply():
        update_current_trace(thread_id="chat-1", input="Hi", output="Hello.")

    with capture_scores(collections=[collection], judge=ScriptedJudge()) as scores:
        reply()
        evaluate_thread("chat-1", "Conversations")
    assert [(score.id, score.version) for score in scores] == [
        ("bf6a7d31-dd51-8526-83ab-27c9cdf26b26", "bf1a632bf5e9")
    ]
