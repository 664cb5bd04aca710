"""The judge that asks a decision model."""

from evalr_tracing.judges.decision.judge import DecisionJudge

__all__ = ["DecisionJudge"]
