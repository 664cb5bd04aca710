"""The exceptions that a sink raises when it has not delivered every score."""

from collections.abc import Collection

from evalr_tracing._model.errors import SinkRefused


class TryLater(Exception):
    """The backend is overloaded or unavailable. Delivery is retried after `retry_after` seconds."""

    def __init__(self, cause: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class SpansPending(Exception):
    """The scores with an id in `awaiting` arrived before their spans. The others need no retry."""

    def __init__(self, cause: str, awaiting: Collection[str]) -> None:
        super().__init__(cause)
        self.awaiting = awaiting


class RefusedAndPending(SpansPending, SinkRefused):
    """Some scores were refused, and others wait for their spans."""
