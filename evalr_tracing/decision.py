"""Typed verdicts from a decision model, such as Jev."""

from evalr_tracing._evaluators.decision import DecisionEvaluator

__all__ = ["DecisionEvaluator"]
