"""Computes the output token limit, and checks that a prompt fits the context window."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from evalr_tracing._cost.pricing import Usage
from evalr_tracing.judges.remote.errors import ContextLengthError

_ANSWER_TOKENS, _REASON_TOKENS, _REASONING_TOKENS = 10, 30, 6000
_EXTRA_REASON_COUNT = 8
_MAX_OUTPUT_TOKENS = 16_000  # within gpt-4o's limit
_MIN_CONTEXT_WINDOW = 1024
_NO_DEFAULT_REASONING = re.compile(r"gpt-4|claude-(haiku|sonnet|opus)-4")


@dataclass(frozen=True)
class TokenLimits:
    judge_name: str
    context_window: int | None
    max_output_tokens: int | None
    options: Mapping[str, object]

    def compute_output_limit(
        self, prompt: str, question_count: int, *, allow_reasoning: bool = True
    ) -> int:
        """Allow for reasoning and for a reason on every answer, within the context window."""
        limit = self.max_output_tokens or self._compute_default_limit(
            question_count, allow_reasoning
        )
        if self.context_window is None:
            return limit
        free_tokens = self.context_window - _estimate_token_count(prompt)
        if free_tokens < question_count * _ANSWER_TOKENS + _EXTRA_REASON_COUNT * _REASON_TOKENS:
            raise ContextLengthError(self.judge_name, f"context_window={self.context_window}")
        return min(limit, free_tokens)

    def _compute_default_limit(self, question_count: int, allow_reasoning: bool) -> int:
        limit = (question_count + _EXTRA_REASON_COUNT) * (_ANSWER_TOKENS + _REASON_TOKENS)
        options = self.options
        if isinstance(bedrock_options := options.get("additionalModelRequestFields"), dict):
            options = bedrock_options
        match options.get("thinking"):
            case {"budget_tokens": int(budget)}:  # Anthropic requires a limit above the budget
                return min(limit, _MAX_OUTPUT_TOKENS) + budget
        is_requested = "thinking" in options or "reasoning" in options
        if allow_reasoning and (is_requested or not _NO_DEFAULT_REASONING.search(self.judge_name)):
            limit += _REASONING_TOKENS
        return min(limit, _MAX_OUTPUT_TOKENS)

    def check_truncation(self, prompt: str, usage: Usage) -> None:
        """Ollama truncates a long prompt without an error. Only its token counts show that."""
        window = self.context_window
        is_overflow = window is not None and usage.input_tokens + usage.output_tokens > window
        # A text has at least as many tokens as words.
        if is_overflow or _MIN_CONTEXT_WINDOW <= usage.input_tokens < len(prompt.split()):
            raise ContextLengthError(
                self.judge_name, "the server truncated the prompt, so check context_window="
            )


def _estimate_token_count(text: str) -> int:
    """An upper estimate: a token is about 4 bytes of English, 3 of Chinese, or one digit."""
    digit_count = sum(map(text.count, "0123456789"))
    return digit_count + (len(text.encode(errors="replace")) - digit_count) // 3
