"""Sample scores for sink tests."""

import asyncio
from datetime import UTC, datetime
from uuid import uuid4

from evalr_tracing import Score

TRACE_ID, SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7"
TIMESTAMP = datetime(2026, 3, 1, 23, 59, 59, 123456, UTC)


def build_score(**fields):
    defaults = {
        "id": str(uuid4()),
        "name": "faithfulness",
        "value": 0.5,
        "data_type": "NUMERIC",
        "trace_id": TRACE_ID,
        "span_id": SPAN_ID,
        "timestamp": TIMESTAMP,
    }
    return Score(**defaults | fields)


def record_scores(sink, *scores):
    """Each call has a new event loop, as the first one after a fork does."""
    asyncio.run(sink.record(scores))
