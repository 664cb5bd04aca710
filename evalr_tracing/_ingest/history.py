"""The conversation before the latest question in a list of chat messages."""

from itertools import dropwhile, islice

from evalr_tracing._ingest.messages import iter_messages_backwards
from evalr_tracing._model.history import MAX_HISTORY_MESSAGES, limit_history
from evalr_tracing._model.records import Fields


def extract_history(value: object) -> list[Fields]:
    """The user and assistant messages before the last user message, oldest first."""
    messages = dropwhile(lambda message: message.role != "user", iter_messages_backwards(value))
    next(messages, None)
    earlier = (
        {"role": message.role, "content": message.text}
        for message in messages
        if message.text and message.role in ("user", "assistant")
    )
    return limit_history([*islice(earlier, MAX_HISTORY_MESSAGES)][::-1])
