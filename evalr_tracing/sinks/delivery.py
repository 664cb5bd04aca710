"""Request batching and failure handling for the sinks that post JSON."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from evalr_tracing._http import is_retryable_status, parse_retry_after
from evalr_tracing._model.errors import SinkRefused
from evalr_tracing._model.scores import Score
from evalr_tracing.sinks.errors import RefusedAndPending, SpansPending, TryLater
from evalr_tracing.sinks.fields import truncate_text

type Item = dict[str, Any]

# Langfuse accepts 1,000,000 bytes, and nginx slightly more. The margin is for the envelope.
_MAX_BATCH_BYTES = 999_000
_MAX_REPORTED_CAUSES = 3


class DeliveryAttempt:
    """One call of a sink. It collects rejections, so that one invalid score blocks no other."""

    def __init__(self, backend: str, scores: Sequence[Score]) -> None:
        self._backend = backend
        self._scores = scores
        self._rejections: Counter[str] = Counter()

    def serialize_scores(self, serialize: Callable[[Score], Item]) -> list[Item]:
        items = []
        for score in self._scores:
            try:
                items.append(serialize(score))
            except SinkRefused as error:
                self.record_rejection(1, str(error))
        return items

    def record_rejection(self, count: int, cause: str) -> None:
        self._rejections[truncate_text(cause, 400)] += count

    def handle_failure(
        self, batch: list[Item], status: int, body: object, headers: Mapping[str, str]
    ) -> list[list[Item]]:
        """Record a failed request, or return the smaller batches to send instead."""
        cause = describe_permanent_failure(self._backend, status, body, headers)
        if status == 413 and len(batch) > 1:
            return [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        self.record_rejection(len(batch), cause)
        return []

    def raise_if_incomplete(self, awaiting: Collection[str] = ()) -> None:
        """`awaiting` has the ids of scores whose spans have not reached the backend."""
        if self._rejections:
            causes = " ".join(c for c, _ in self._rejections.most_common(_MAX_REPORTED_CAUSES))
            count = f"{self._rejections.total()} of {len(self._scores)}"
            message = f"{self._backend} rejected {count} scores. {causes}"
            raise RefusedAndPending(message, awaiting) if awaiting else SinkRefused(message)
        if awaiting:
            raise SpansPending(f"{self._backend} has not received the judged spans yet.", awaiting)


def describe_permanent_failure(
    backend: str, status: int, body: object, headers: Mapping[str, str]
) -> str:
    """Raises `TryLater` instead if `status` is retryable."""
    cause = f"HTTP {status}: {truncate_text(' '.join(str(body).split()), 300)}"
    if is_retryable_status(status):
        raise TryLater(f"{backend} returned {cause}", retry_after=parse_retry_after(headers))
    return f"Check the credentials for {backend}. {cause}" if status in (401, 403) else cause


def split_batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Yield batches of at most `_MAX_BATCH_BYTES`. A larger item is a batch of its own."""
    batch: list[Item] = []
    size = 0
    for item in items:
        item_size = len(json.dumps(item)) + 2
        if batch and size + item_size > _MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch
