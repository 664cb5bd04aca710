"""The judge that runs small open models on this machine."""

from evalr_tracing.judges.local.judge import LocalJudge

__all__ = ["LocalJudge"]
