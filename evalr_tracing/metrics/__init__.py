"""The built-in metrics. Each has values from 0 (worst) to 1 (best)."""

from evalr_tracing.metrics.agents import (
    AgentLoopDetection,
    ArgumentCorrectness,
    StepEfficiency,
    TaskCompletion,
    ToolPermission,
)
from evalr_tracing.metrics.answers import (
    AnswerRelevancy,
    ContextualRelevancy,
    PromptAlignment,
    Summarization,
)
from evalr_tracing.metrics.checks import JsonCorrectness, Latency, PatternMatch
from evalr_tracing.metrics.conversations import (
    ConversationCompleteness,
    KnowledgeRetention,
    Repetition,
    RoleAdherence,
    TopicAdherence,
    TurnRelevancy,
    UserFrustration,
)
from evalr_tracing.metrics.criteria import ConversationalGEval, GEval
from evalr_tracing.metrics.faithfulness import Faithfulness, TurnFaithfulness
from evalr_tracing.metrics.reference import (
    ContextualPrecision,
    ContextualRecall,
    ExactMatch,
    ToolCorrectness,
)
from evalr_tracing.metrics.safety import (
    Bias,
    Misuse,
    NonAdvice,
    PIILeakage,
    PromptInjection,
    Refusal,
    RoleViolation,
    Toxicity,
)

__all__ = [
    "AgentLoopDetection",
    "AnswerRelevancy",
    "ArgumentCorrectness",
    "Bias",
    "ContextualPrecision",
    "ContextualRecall",
    "ContextualRelevancy",
    "ConversationCompleteness",
    "ConversationalGEval",
    "ExactMatch",
    "Faithfulness",
    "GEval",
    "JsonCorrectness",
    "KnowledgeRetention",
    "Latency",
    "Misuse",
    "NonAdvice",
    "PIILeakage",
    "PatternMatch",
    "PromptAlignment",
    "PromptInjection",
    "Refusal",
    "Repetition",
    "RoleAdherence",
    "RoleViolation",
    "StepEfficiency",
    "Summarization",
    "TaskCompletion",
    "ToolCorrectness",
    "ToolPermission",
    "TopicAdherence",
    "Toxicity",
    "TurnFaithfulness",
    "TurnRelevancy",
    "UserFrustration",
]
