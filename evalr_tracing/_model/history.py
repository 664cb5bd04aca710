"""The size limit of the conversation that a judge sees before a single-turn case."""

from collections.abc import Sequence

from evalr_tracing._model.records import Fields

MAX_HISTORY_MESSAGES = 20
MAX_HISTORY_CHARACTERS = 8000


def limit_history(messages: Sequence[Fields]) -> list[Fields]:
    """The `role` and `content` of the latest messages. The oldest one kept may be truncated."""
    kept: list[Fields] = []
    remaining = MAX_HISTORY_CHARACTERS
    for message in reversed(messages[-MAX_HISTORY_MESSAGES:]):
        if content := message["content"][:remaining]:
            kept.append({"role": message["role"], "content": content})
            remaining -= len(content)
    return kept[::-1]
