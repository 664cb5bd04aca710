"""Prepare text from a judge or from a user's code for the store, the sinks and the log."""

from evalr_tracing._privacy.labels import to_storable_text
from evalr_tracing._privacy.masking import mask_text
from evalr_tracing._privacy.pii import redact_text

MAX_REASON_LENGTH = 2000  # characters


def sanitize_text(text: str) -> str:
    """Remove secrets and personal identifiers, and truncate to `MAX_REASON_LENGTH`."""
    clean = to_storable_text(redact_text(mask_text(text[: 10 * MAX_REASON_LENGTH])))
    return clean if len(clean) <= MAX_REASON_LENGTH else clean[: MAX_REASON_LENGTH - 1] + "…"
