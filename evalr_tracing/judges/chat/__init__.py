"""The judge that asks a chat model."""

from evalr_tracing.judges.chat.judge import ChatJudge

__all__ = ["ChatJudge"]
