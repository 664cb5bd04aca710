"""Sends scores to Langfuse, attached to their observations, traces and sessions."""

import asyncio
import re
from collections.abc import Sequence
from typing import cast

from evalr_tracing._model.errors import ConfigError, SinkRefused, require_extra
from evalr_tracing._model.scores import Score
from evalr_tracing.sinks import fields
from evalr_tracing.sinks.delivery import (
    DeliveryAttempt,
    Item,
    describe_permanent_failure,
    split_batches,
)

with require_extra("langfuse"):
    from langfuse import Langfuse
    from langfuse.api import CreateScoreBatchResults, CreateScoresRequest
    from langfuse.api.core import ApiError

_MAX_TEXT_LENGTH = 500
_MAX_ENVIRONMENT_LENGTH = 40


class LangfuseScoreSink:
    """Sends scores with your Langfuse client's URL, keys and environment.

    A score keeps its id and timestamp, so judging again replaces it, even on another day.
    If the client has tracing disabled, nothing is sent.
    """

    def __init__(self, client: Langfuse) -> None:
        if not isinstance(client, Langfuse):
            raise ConfigError(
                f"LangfuseScoreSink needs a client such as Langfuse(), not {type(client).__name__}."
            )
        if client._tracing_enabled and not hasattr(client, "api"):
            raise ConfigError(
                "This Langfuse client has no keys. Set LANGFUSE_PUBLIC_KEY and "
                "LANGFUSE_SECRET_KEY, or pass public_key= and secret_key= to Langfuse()."
            )
        self.client = client

    async def record(self, scores: Sequence[Score], /) -> None:
        # Only the client's sync API honours `httpx_client=`, and is tied to no event loop.
        if self.client._tracing_enabled:
            await asyncio.to_thread(self._send_scores, scores)

    def remove_score(self, score_id: str, /) -> None:
        try:
            if self.client._tracing_enabled:
                self.client.api.scores.delete(score_id, request_options={"max_retries": 0})
        except ApiError as error:
            if (status := error.status_code or 500) != 404:
                cause = describe_permanent_failure(
                    "Langfuse", status, error.body, error.headers or {}
                )
                raise SinkRefused(f"Langfuse did not delete an outdated score. {cause}") from None

    async def flush(self) -> None:
        """Export the client's buffered spans. Scores are not buffered."""
        await asyncio.to_thread(self.client.flush)

    def _send_scores(self, scores: Sequence[Score]) -> None:
        delivery = DeliveryAttempt("Langfuse", scores)
        pending = list(split_batches(delivery.serialize_scores(self._serialize_score)))[::-1]
        while pending:
            batch = pending.pop()
            try:
                # `create_score` only enqueues, and does not return the server's response.
                response = self.client.api.scores.create(
                    request=cast(CreateScoresRequest, batch), request_options={"max_retries": 0}
                )
            except ApiError as error:
                status = error.status_code or 500
                pending += delivery.handle_failure(batch, status, error.body, error.headers or {})
                continue
            if isinstance(response, CreateScoreBatchResults) and response.rejected:
                causes = dict.fromkeys(error.message for error in response.errors)
                delivery.record_rejection(response.rejected, "; ".join(causes))
        delivery.raise_if_incomplete()

    def _serialize_score(self, score: Score) -> Item:
        kind, target = fields.get_target(score)
        value: float | str | None = fields.get_finite_number(score)
        comment = fields.format_explanation(score)
        if score.data_type == "CATEGORICAL":
            value = fields.get_label(score)
        elif score.data_type == "TEXT":
            value = fields.truncate_text(str(score.value), _MAX_TEXT_LENGTH)
        return fields.sanitize_fields(
            {
                "id": score.id,
                "name": score.name,
                "value": value,
                "dataType": score.data_type,
                "comment": None if comment == value else comment,
                "traceId": None if kind == "session" else score.trace_id,
                "observationId": target if kind == "span" else None,
                "sessionId": target if kind == "session" else None,
                "timestamp": score.timestamp and score.timestamp.isoformat(),
                "environment": _normalize_environment(
                    score.environment or self.client._environment
                ),
                "metadata": fields.build_metadata(score),
            }
        )


def _normalize_environment(name: str | None) -> str | None:
    """Langfuse rejects a score whose environment does not match its naming rules."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", (name or "").strip().lower())
    return re.sub(r"^(langfuse[_-]*)+", "", slug)[:_MAX_ENVIRONMENT_LENGTH] or None
