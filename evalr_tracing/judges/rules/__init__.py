"""The judge that needs no key and no download. Each kind of rule has a file."""

from evalr_tracing.judges.rules.judge import RuleJudge

__all__ = ["RuleJudge"]
