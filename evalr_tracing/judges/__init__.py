"""The built-in judges, and the types that a custom judge receives and returns."""

lazy from evalr_tracing._model.errors import EvaluationError, JudgeUnavailableError
lazy from evalr_tracing._model.parts import Part
lazy from evalr_tracing._model.questions import Answer, Judge, Question, Rubric
lazy from evalr_tracing.judges.chat import ChatJudge
lazy from evalr_tracing.judges.decision import DecisionJudge
lazy from evalr_tracing.judges.local import LocalJudge
lazy from evalr_tracing.judges.rules import RuleJudge

__all__ = [
    "Answer",
    "ChatJudge",
    "DecisionJudge",
    "EvaluationError",
    "Judge",
    "JudgeUnavailableError",
    "LocalJudge",
    "Part",
    "Question",
    "Rubric",
    "RuleJudge",
]
