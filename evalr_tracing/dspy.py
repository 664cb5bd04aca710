"""Typed verdicts from a language model, through DSPy. Needs the `dspy` extra."""

from evalr_tracing._evaluators.dspy import DspyJudge

__all__ = ["DspyJudge"]
